core_sources += files(
  'bind-module.c',
  'bind.c',
  'expert-files.c',
  'export.c',
  'key-names.c',
  'locate.c',
  'lora-file.c',
  'native-layout.c',
  'precision.c',
)
