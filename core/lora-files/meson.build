core_sources += files(
  'key-names.c',
  'lora-file.c',
  'module.c',
  'native-layout.c',
  'read.c',
  'write.c',
)
