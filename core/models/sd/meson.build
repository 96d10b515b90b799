families += 'sd'
core_sources += files('family.c')
