families += 'chroma'
core_sources += files('family.c', 'transformer.c')
