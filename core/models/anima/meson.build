families += 'anima'
core_sources += files('conditioner.c', 'family.c', 'transformer.c')
