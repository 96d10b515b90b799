# These need a GPU, real or simulated, so test_attention.py runs them.
executable('test-attention', 'test-attention.c', dependencies: core, link_with: support)
executable('attend', 'attend.c', dependencies: core)

executable('test-cudnn-plans', 'test-cudnn-plans.c', dependencies: core, link_with: support)
shared_library('cuda', 'hollow-driver.c', soversion: '1')

# Compiling this is the test. cuDNN's header is no part of the toolkit.
if get_option('nvrtc') == '' and run_command(nvcc, '-E', '-x', 'c', '-include', 'cudnn.h', '/dev/null', check: false).returncode() == 0
  custom_target(
    'api-matches-cudnn.o',
    input: 'api-matches-cudnn.c',
    output: 'api-matches-cudnn.o',
    depend_files: files('../../../core/cuda/attention/cudnn-api.h'),
    command: [nvcc, '-c', '-I' + meson.project_source_root() / 'core', '-o', '@OUTPUT@', '@INPUT@'],
    build_by_default: true,
  )
endif
