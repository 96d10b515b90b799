core_sources += files(
  'blocks.c',
  'details.c',
  'edit.c',
  'input.c',
  'inspect.c',
  'low-rank.c',
  'model-card.c',
  'package.c',
  'recognise.c',
  'rename.c',
  'sum.c',
)
