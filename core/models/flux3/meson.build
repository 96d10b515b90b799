families += 'flux3'
core_sources += files('family.c', 'transformer.c')
