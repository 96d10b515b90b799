core_sources += files(
  'benchmark.c',
  'example.c',
  'install-cublas.c',
  'sample.c',
)
