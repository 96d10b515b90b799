core_sources += files(
  'background.c',
  'digest.c',
  'error.c',
  'file.c',
  'format.c',
  'host.c',
  'mapping-guard.c',
  'place.c',
  'progress.c',
  'quota.c',
  'random.c',
  'typed-path.c',
)
