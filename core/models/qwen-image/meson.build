families += ['qwen_image', 'qwen_image_edit']
core_sources += files('family.c', 'transformer.c')
