core_sources += files(
  'image-losses.c',
  'log-file.c',
  'loss-trend.c',
  'manifest.c',
  'metrics.c',
  'rollout-file.c',
  'run-folder.c',
  'stars.c',
)
