core_sources += files(
  'benchmark.c',
  'caption.c',
  'example.c',
  'install-cublas.c',
  'mask.c',
  'review.c',
  'sample.c',
  'score.c',
)
