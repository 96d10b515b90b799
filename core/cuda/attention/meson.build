cuda_sources += files(
  'attention.c',
  'checks.c',
  'chunks.c',
  'flash.c',
)
