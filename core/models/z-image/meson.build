families += 'z_image'
core_sources += files('family.c', 'file.c', 'transformer.c')
