families += ['wan', 'wan_i2v']
core_sources += files('family.c', 'transformer.c')
