test_environment = {
  'G_DEBUG': 'fatal-warnings',
  'G_SLICE': 'always-malloc',
  'G_TEST_SRCDIR': meson.current_source_dir(),
  'LC_ALL': 'C.UTF-8',
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
}

support = static_library('support', 'core/main.c', 'core/reference.c', 'core/support.c', dependencies: core)

foreach name : ['caption-edit', 'caption-prompt', 'collection', 'conversion', 'curation', 'dataset', 'files', 'int8', 'job', 'likeness', 'lora-file', 'lora-tools', 'offload', 'ops', 'options', 'plan', 'quota', 'requests', 'rounding', 'similar']
  program = executable('test-' + name, 'core/test-@0@.c'.format(name), dependencies: core, link_with: support)
  test(name, program, env: test_environment, protocol: 'tap', suite: 'core', timeout: 600)

  # The widest kernels have run by now. On x86-64 these two are the rest.
  foreach kernels : name == 'ops' ? ['avx2', 'portable'] : []
    test(
      'ops-' + kernels, program,
      env: test_environment + {'GRAFT_CPU_KERNELS': kernels},
      protocol: 'tap', suite: ['core', 'narrow-kernels'], timeout: 600,
    )
  endforeach
endforeach

subdir('fuzz')

if cuda_version > 0
  subdir('cuda')
endif

executable('multiply', 'probes/multiply.c', dependencies: core)
executable('probe', 'probes/probe.c', dependencies: core)
executable('probe-data', 'probes/probe-data.c', dependencies: core)
executable('probe-embedder', 'probes/probe-embedder.c', dependencies: core)
executable('probe-policy', 'probes/probe-policy.c', dependencies: core)
executable('probe-vision', 'probes/probe-vision.c', dependencies: core)
shared_library('faulty-disk', 'probes/faulty-disk.c')
static_library('stand-in-cublas', 'probes/stand-in-cublas.c', build_by_default: false) # for clang-tidy
executable('scan', 'probes/scan.c', dependencies: core)

if get_option('window')
  driver = static_library(
    'driver', 'ui/desktop.c', 'ui/driver.c', 'ui/hub.c', 'ui/journey.c', 'ui/scenes.c', 'ui/tiny-editor.c',
    dependencies: [ui.partial_dependency(compile_args: true, includes: true), core_deps],
  )
  window_programs = {}
  foreach name : [
    'test-delivering',
    'measure', 'test-gpu', 'test-clips', 'test-memory', 'test-models', 'test-opening', 'test-dataset-step',
    'test-bench', 'test-curating', 'test-queue', 'test-runs', 'test-scoring', 'test-settings', 'test-window', 'tour',
  ]
    window_programs += {
      name: executable(name, 'ui/@0@.c'.format(name), dependencies: [ui, core_deps], link_with: [driver, support]),
    }
  endforeach

  headless = find_program('../build-aux/headless')
  foreach name : ['window', 'delivering', 'bench', 'runs', 'queue', 'dataset-step', 'curating', 'opening', 'clips', 'models', 'memory', 'settings']
    test(
      name, headless,
      args: window_programs['test-' + name],
      env: test_environment + {'GRAFT_CLI': cli.full_path()},
      protocol: 'tap', suite: 'window', timeout: 600, is_parallel: false,
    )
  endforeach

  gpus = {
    'works': ['--vram', '8'],
    'int8': ['--vram', '8'],
    'old': ['--card', 'sm_61'],
    'no-cublas': ['--cublas', 'none'],
    'install': ['--cublas', 'none'],
  }
  foreach name, settings : cuda_version > 0 ? gpus : {}
    test(
      'gpu-' + name, find_program('../build-aux/simulated-gpu'),
      args: [settings, headless.full_path(), window_programs['test-gpu'], '-p', '/gpu/' + name],
      env: test_environment, protocol: 'tap', suite: 'window-gpu', timeout: 600, is_parallel: false,
    )
  endforeach
  test('desktop-file', find_program('desktop-file-validate'), args: desktop_file, suite: 'data')
  test('metainfo', find_program('appstreamcli'), args: ['validate', '--no-net', metainfo_file], suite: 'data')
endif
