<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-graft-preset">
    <comment>Graft preset</comment>
    <comment xml:lang="de">Graft-Vorlage</comment>
    <sub-class-of type="text/plain"/>
    <glob pattern="*.graft"/>
  </mime-type>
</mime-info>
