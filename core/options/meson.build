core_sources += files(
  'dataset-folders.c',
  'option-table.c',
  'options.c',
  'preset.c',
  'prompt.c',
  'relocation.c',
  'saved-recipes.c',
  'sweep.c',
)
