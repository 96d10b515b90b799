foreach folder : ['practice', 'presets', '../docs']
  install_subdir(folder, install_dir: pkgdatadir)

  # Programs in the build folder look for their data there.
  run_command('ln', '-sfn', meson.current_source_dir() / folder, meson.current_build_dir() / folder.split('/')[-1], check: true)
endforeach

install_man('graft-cli.1')
if not get_option('window')
  subdir_done()
endif

install_man('graft.1')
install_data('icons' / app_id + '.svg', install_dir: get_option('datadir') / 'icons/hicolor/scalable/apps')
install_data(app_id + '.mime.xml', rename: app_id + '.xml', install_dir: get_option('datadir') / 'mime/packages')

# Graft reads its own compiled schema, so it runs from any prefix with no further step.
custom_target(
  input: app_id + '.gschema.xml',
  output: 'gschemas.compiled',
  command: [find_program('glib-compile-schemas'), '--strict', '--targetdir=@OUTDIR@', '@CURRENT_SOURCE_DIR@'],
  install: true,
  install_dir: pkgdatadir,
)

desktop_file = i18n.merge_file(
  type: 'desktop',
  input: app_id + '.desktop.in',
  output: app_id + '.desktop',
  po_dir: '../po',
  install: true,
  install_dir: get_option('datadir') / 'applications',
)

metainfo_file = i18n.merge_file(
  input: app_id + '.metainfo.xml.in',
  output: app_id + '.metainfo.xml',
  po_dir: '../po',
  install: true,
  install_dir: get_option('datadir') / 'metainfo',
)

gnome.post_install(
  update_desktop_database: find_program('update-desktop-database', required: false).found(),
  update_mime_database: find_program('update-mime-database', required: false).found(),
)
