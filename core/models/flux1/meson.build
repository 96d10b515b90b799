families += 'flux1'
core_sources += files('family.c', 'transformer.c')
