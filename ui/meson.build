ui_deps = [
  core,
  dependency('gtk4', version: '>= 4.8', include_type: 'system'),
  dependency('libadwaita-1', version: '>= 1.2', include_type: 'system'),
]

ui_resources = gnome.compile_resources('resources', 'graft.gresource.xml', source_dir: ['.', '../data'])

# It alone may use what is newer than the floor, so it shares neither the flags nor the precompiled header.
compat_library = static_library(
  'graft-compat', 'compat.c',
  c_args: ['-DGDK_VERSION_MIN_REQUIRED=GDK_VERSION_4_8', '-DADW_VERSION_MIN_REQUIRED=ADW_VERSION_1_2'],
  dependencies: ui_deps,
)

ui_library = static_library(
  'graft-ui',
  files(
    'application.c',
    'caches.c',
    'home.c',
    'importing.c',
    'modality-pages.c',
    'page.c',
    'robot/action-chart.c',
    'robot/dataset-page.c',
    'run/chart.c',
    'run/export.c',
    'run/gallery.c',
    'run/image-losses.c',
    'run/locator.c',
    'run/plot.c',
    'run/result.c',
    'run/run-page.c',
    'run/sample-panel.c',
    'run/sample-view.c',
    'run/status.c',
    'run/viewer.c',
    'setup/caption-pane.c',
    'setup/caption-tools.c',
    'setup/concept-editor.c',
    'setup/dataset-step.c',
    'setup/device-step.c',
    'setup/download-panel.c',
    'setup/draft.c',
    'setup/encoding-bar.c',
    'setup/folder-button.c',
    'setup/forecast-panel.c',
    'setup/goal-step.c',
    'setup/goals.c',
    'setup/model-list.c',
    'setup/model-step.c',
    'setup/option-editor.c',
    'setup/option-list.c',
    'setup/option-row.c',
    'setup/review-step.c',
    'setup/training-step.c',
    'setup/wizard.c',
    'shortcuts.c',
    'side-panel.c',
    'thumbnail-loader.c',
    'thumbnail.c',
    'view.c',
    'widgets.c',
    'window.c',
    'wording.c',
  ),
  ui_resources,
  c_pch: 'pch/ui.h',
  c_args: [
    '-DGDK_VERSION_MIN_REQUIRED=GDK_VERSION_4_8',
    '-DGDK_VERSION_MAX_ALLOWED=GDK_VERSION_4_8',
    '-DADW_VERSION_MIN_REQUIRED=ADW_VERSION_1_2',
    '-DADW_VERSION_MAX_ALLOWED=ADW_VERSION_1_2',
  ],
  dependencies: ui_deps,
)

ui = declare_dependency(include_directories: '.', dependencies: ui_deps, link_whole: [ui_library, compat_library])
