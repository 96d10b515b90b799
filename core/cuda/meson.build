cuda_sources = files(
  'autotune.c',
  'backend.c',
  'convolutions.c',
  'cublas-library.c',
  'driver-memory.c',
  'gpu.c',
  'int8.c',
  'matmul.c',
  'nccl.c',
  'optimizers.c',
  'paths.c',
  'rates.c',
  'reductions.c',
  'rowwise.c',
  'self-test.c',
  'speeds.c',
  'stopwatch.c',
  'system.c',
)

subdir('attention')

# The kernels. Machine code for each generation comes from one of two PTX texts, which are kept
# uncompressed beside it: later GPUs compile them, and the simulated GPU interprets them.
wants_cuda = not get_option('cuda').disabled()
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', '/opt/cuda/bin/nvcc', required: false)
cuda_version = 0
cuda_objects = []
cuda_problem = wants_cuda ? 'There is no nvcc. build-aux/run fetches a compiler.' : 'They are disabled.'

cuda_compiler = []
if wants_cuda and get_option('nvrtc') != ''
  cuda_compiler = [find_program('python3'), files('../../build-aux/nvrtc.py'), get_option('nvrtc')]
  nvcc_only = {'flags': [], 'dependencies': []}
elif wants_cuda and nvcc.found()
  cuda_compiler = [nvcc]
  nvcc_only = {
    'flags': ['-fatbin', '-Xfatbin=-compress=false'] + (get_option('werror') ? ['-Werror=all-warnings'] : []),
    'dependencies': ['-MMD'],
  }
endif

if cuda_compiler.length() > 0
  greeting = run_command(cuda_compiler, '--version', check: false)
  release = (greeting.stdout() + 'release 0.0,').split('release ')[1].split(',')[0]
  cuda_version = 1000 * release.split('.')[0].to_int() + 10 * release.split('.')[1].to_int()

  # RTX 40 runs the code of sm_86.
  codes = 'sm_80,sm_86,sm_90' + (cuda_version >= 12080 ? ',sm_120' : '')
  cuda_compiler += nvcc_only['flags'] + [
    '-std=c++17', '-I' + meson.project_source_root() / 'core',
    '-gencode=arch=compute_75,code=[sm_75,compute_75]',
    '-gencode=arch=compute_80,code=[@0@,compute_80]'.format(codes),
  ]
  if get_option('werror')
    cuda_compiler += '-Xptxas=--warn-on-spills,--warn-on-local-memory-usage'
  endif

  # nvcc refuses a GCC that is newer than it knows, and its headers clash with some of glibc's.
  probe = run_command(cuda_compiler, '-o', meson.project_build_root() / 'probe.fatbin', files('compiler-check.cu'), check: false)
  if cuda_version < 12000 and cuda_version > 0
    cuda_problem = 'nvcc is release @0@, and they need 12 or newer.'.format(release)
  elif cuda_version == 0 or probe.returncode() != 0
    cuda_problem = 'The CUDA compiler fails here, with status @0@.\n@1@'.format(
      probe.returncode(), (probe.stderr() + probe.stdout()).strip(),
    )
  else
    cuda_problem = ''
  endif
  cuda_version = cuda_problem == '' ? cuda_version : 0
endif

if cuda_version > 0
  foreach module : ['general', 'attention']
    fatbin = custom_target(
      module + '.fatbin',
      input: 'kernels' / module + '-module.cu',
      output: module + '.fatbin',
      depfile: module + '.d',
      command: [cuda_compiler, nvcc_only['dependencies'], '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
    )
    symbols = ['-DSTART=graft_fatbin_' + module, '-DEND=graft_fatbin_@0@_end'.format(module)]
    cuda_objects += custom_target(
      module + '-fatbin.o',
      input: ['fatbin.S', fatbin],
      output: module + '-fatbin.o',
      command: [cc.cmd_array(), '-c', '-DFATBIN="@INPUT1@"', symbols, '-o', '@OUTPUT@', '@INPUT0@'],
    )
  endforeach
elif get_option('cuda').enabled()
  error('The CUDA kernels cannot be built. ' + cuda_problem)
elif wants_cuda
  warning('This build has no CUDA kernels, and uses the CPU only. ' + cuda_problem)
endif

summary('CUDA kernels', cuda_version > 0 ? 'yes, with CUDA ' + release : 'no: this build uses the CPU only')
