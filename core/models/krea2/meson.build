families += 'krea2'
core_sources += files('family.c', 'transformer.c')
