# The first that recognises a single file takes it.
families += ['wan_5b', 'wan_5b_i2v', 'wan_a14b', 'wan_a14b_i2v', 'wan', 'wan_i2v']
core_sources += files('family-22.c', 'family.c', 'transformer.c')
