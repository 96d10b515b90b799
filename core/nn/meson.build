core_sources += files(
  'dora-norms.c',
  'layers.c',
  'lora-forward.c',
  'lora.c',
)
