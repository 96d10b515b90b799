<?xml version="1.0" encoding="UTF-8"?>
<gresources>
  <gresource prefix="/app/graft/Graft">
    <file>style.css</file>
    <file alias="icons/scalable/apps/app.graft.Graft.svg">icons/app.graft.Graft.svg</file>
  </gresource>
</gresources>
