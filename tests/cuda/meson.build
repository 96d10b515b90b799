# This needs a GPU, real or simulated, so tests/cuda/test_cuda.py runs it, not `meson test`.
executable('test-cuda', 'test-cuda.c', dependencies: core, link_with: support)

subdir('attention')

# For build-aux/gpu-check.
executable('fill-weights', 'fill-weights.c', dependencies: core)

if get_option('nvrtc') != ''
  subdir_done()
endif

# Compiling these is the test. NCCL's header is no part of the toolkit.
if run_command(nvcc, '-E', '-x', 'c', '-include', 'nccl.h', '/dev/null', check: false).returncode() == 0
  custom_target(
    'nccl-matches-header.o',
    input: 'nccl-matches-header.c',
    output: 'nccl-matches-header.o',
    depend_files: files('../../core/cuda/nccl-api.h'),
    command: [nvcc, '-c', '-I' + meson.project_source_root() / 'core', '-o', '@OUTPUT@', '@INPUT@'],
    build_by_default: true,
  )
endif
custom_target(
  'api-matches-headers.o',
  input: 'api-matches-headers.c',
  output: 'api-matches-headers.o',
  depend_files: files('../../core/cuda/api.h'),
  command: [nvcc, '-c', '-I' + meson.project_source_root() / 'core', '-o', '@OUTPUT@', '@INPUT@'],
  build_by_default: true,
)
