core_sources += files(
  'adaln.c',
  'dora-norms.c',
  'layers.c',
  'lora-forward.c',
  'lora-transfer.c',
  'lora.c',
  'mlp.c',
)
