project(
  'graft', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['buildtype=debugoptimized', 'warning_level=2', 'c_std=gnu17'],
)

app_id = 'app.graft.Graft'
cc = meson.get_compiler('c')
gnome = import('gnome')
i18n = import('i18n')
prefix = get_option('prefix')
pkgdatadir = get_option('datadir') / 'graft'

subdir('core/cuda')

config = configuration_data()
config.set('GRAFT_CUDA_VERSION', cuda_version)
config.set10('GRAFT_HAS_CUTLASS', has_cutlass)
config.set_quoted('GRAFT_APP_ID', app_id)
config.set_quoted('GRAFT_VERSION', meson.project_version())
config.set_quoted('GRAFT_DATA_DIR', prefix / pkgdatadir)
config.set_quoted('GRAFT_LOCALE_DIR', prefix / get_option('localedir'))
config.set_quoted('GETTEXT_PACKAGE', 'graft')
configure_file(output: 'build-config.h', configuration: config)

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74',
  '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74',
  '-Wno-unused-parameter', # callbacks have fixed signatures
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wformat-security',
  '-Wvla',
  language: 'c',
)

if get_option('fuzzing')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

subdir('core')
if get_option('window')
  subdir('ui')
endif
subdir('app')
subdir('data')
subdir('po')
if get_option('tests')
  subdir('tests')
endif
