families += ['flux1', 'flux1_kontext']
core_sources += files('family.c', 'transformer.c')
