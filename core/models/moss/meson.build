families += ['moss']
core_sources += files('family.c', 'transformer.c')
