core_sources += files(
  'ddpm.c',
  'flow-matching.c',
  'scheduler.c',
  'unipc.c',
)
