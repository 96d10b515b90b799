core_sources += files(
  'adapt.c',
  'layers.c',
  'lengths.c',
  'lora.c',
)
