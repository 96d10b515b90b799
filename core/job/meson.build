core_sources += files(
  'history.c',
  'job.c',
  'queue.c',
  'run.c',
  'series.c',
  'watch.c',
)
