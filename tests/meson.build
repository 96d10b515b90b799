test_environment = {
  'G_DEBUG': 'fatal-warnings',
  'G_SLICE': 'always-malloc',
  'G_TEST_SRCDIR': meson.current_source_dir(),
  'LC_ALL': 'C.UTF-8',
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
}

support = static_library('support', 'core/reference.c', 'core/support.c', dependencies: core)

foreach name : ['dataset', 'files', 'job', 'ops', 'options', 'plan']
  program = executable('test-' + name, 'core/test-@0@.c'.format(name), dependencies: core, link_with: support)
  test(name, program, env: test_environment, protocol: 'tap', suite: 'core', timeout: 600)

  # The widest kernels have run by now. On x86-64 these two are the rest.
  foreach kernels : name == 'ops' ? ['avx2', 'portable'] : []
    test(
      'ops-' + kernels, program,
      env: test_environment + {'GRAFT_CPU_KERNELS': kernels},
      protocol: 'tap', suite: 'core', timeout: 600,
    )
  endforeach
endforeach

executable('probe', 'cli/probe.c', dependencies: core)
