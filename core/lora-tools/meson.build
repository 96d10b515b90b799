core_sources += files(
  'blocks.c',
  'edit.c',
  'input.c',
  'inspect.c',
  'low-rank.c',
  'recognise.c',
  'rename.c',
  'sum.c',
)
