core_sources += files(
  'option-table.c',
  'options.c',
  'preset.c',
  'relocation.c',
)
