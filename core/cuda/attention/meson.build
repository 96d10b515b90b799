cuda_sources += files(
  'attention.c',
  'checks.c',
)
