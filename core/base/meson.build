core_sources += files(
  'background.c',
  'digest.c',
  'error.c',
  'file.c',
  'format.c',
  'host.c',
  'mapping-guard.c',
  'progress.c',
  'quota.c',
  'random.c',
  'saved-path.c',
  'thread-pool.c',
)
