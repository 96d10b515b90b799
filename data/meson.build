install_subdir('practice', install_dir: pkgdatadir)

# Programs in the build folder look for their data there.
custom_target(
  'practice',
  output: 'practice',
  command: ['ln', '-sfn', meson.current_source_dir() / 'practice', '@OUTPUT@'],
  build_by_default: true,
)
