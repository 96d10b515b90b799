cli = executable(
  'graft-cli',
  files(
    'cli/arguments.c',
    'cli/benchmark.c',
    'cli/cache.c',
    'cli/dataset.c',
    'cli/doctor.c',
    'cli/follow.c',
    'cli/grid.c',
    'cli/import.c',
    'cli/lora.c',
    'cli/main.c',
    'cli/profile.c',
    'cli/reports.c',
    'cli/robot.c',
    'cli/score.c',
    'cli/signals.c',
    'cli/vision.c',
  ),
  dependencies: core,
  install: true,
)

if get_option('window')
  executable('graft', 'graft.c', dependencies: ui, install: true)
endif
