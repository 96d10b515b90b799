families += 'qwen_image_21'
core_sources += files('family.c', 'transformer.c')
