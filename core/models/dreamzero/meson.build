families += 'dreamzero'
core_sources += files('family.c', 'file.c', 'sequence.c', 'server.c', 'transformer.c')
