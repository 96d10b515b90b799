families += 'sdxl'
core_sources += files('family.c')
