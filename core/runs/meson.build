core_sources += files(
  'bench-log.c',
  'image-losses.c',
  'log-file.c',
  'loss-trend.c',
  'manifest.c',
  'metrics.c',
  'recommendation.c',
  'rollout-file.c',
  'run-folder.c',
  'sample-list.c',
  'scores.c',
  'stars.c',
)
