families += ['wan', 'wan_i2v']
core_sources += files('family.c', 'file.c', 'transformer.c')
