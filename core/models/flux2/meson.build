families += 'flux2'
core_sources += files('family.c', 'file.c', 'transformer.c')
