core_sources += files(
  'bench-session.c',
  'benchmark.c',
  'caption.c',
  'example.c',
  'grid-job.c',
  'grid.c',
  'install-cublas.c',
  'mask.c',
  'review.c',
  'sample.c',
  'score.c',
  'sheet.c',
)
