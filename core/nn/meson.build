core_sources += files(
  'adapt.c',
  'layers.c',
  'lora.c',
)
