core_sources += files(
  'benchmark.c',
  'caption.c',
  'example.c',
  'install-cublas.c',
  'sample.c',
)
