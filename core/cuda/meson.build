# The kernels. Machine code for each generation comes from one of two PTX texts, which are kept
# uncompressed beside it: later cards compile them, and the simulated GPU interprets them.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', '/opt/cuda/bin/nvcc', required: get_option('cuda'))
cuda_version = 0
cuda_objects = []

if nvcc.found()
  release = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0].split('.')
  cuda_version = 1000 * release[0].to_int() + 10 * release[1].to_int()
  if cuda_version < 12000
    assert(not get_option('cuda').enabled(), 'The kernels need nvcc 12 or newer.')
    cuda_version = 0
  endif
endif

if cuda_version > 0
  # RTX 40 runs the code of sm_86.
  codes = 'sm_80,sm_86,sm_90' + (cuda_version >= 12080 ? ',sm_120' : '')
  nvcc_arguments = [
    '-std=c++17', '-I' + meson.current_source_dir() / '..',
    '-gencode=arch=compute_75,code=[sm_75,compute_75]',
    '-gencode=arch=compute_80,code=[@0@,compute_80]'.format(codes),
    '-Xfatbin=-compress=false',
    '-Xptxas=--warn-on-spills,--warn-on-local-memory-usage',
  ] + (get_option('werror') ? ['-Werror=all-warnings'] : [])

  fatbin = custom_target(
    'kernels.fatbin',
    input: 'kernels/all.cu',
    output: 'kernels.fatbin',
    depfile: 'kernels.d',
    command: [nvcc, '-fatbin', nvcc_arguments, '-MMD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  )
  cuda_objects += custom_target(
    'fatbin.o',
    input: ['fatbin.S', fatbin],
    output: 'fatbin.o',
    command: [cc.cmd_array(), '-c', '-DFATBIN="@INPUT1@"', '-o', '@OUTPUT@', '@INPUT0@'],
  )
endif

summary('CUDA kernels', cuda_version > 0 ? 'yes' : 'no: without nvcc 12 or newer, this build uses the CPU only')
