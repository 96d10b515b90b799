core_sources += files(
  'backend.c',
  'int8.c',
  'native.c',
  'onednn.c',
  'rounding.c',
)
