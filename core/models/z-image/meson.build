families += 'z_image'
core_sources += files('family.c', 'transformer.c')
