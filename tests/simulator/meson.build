# Stand-ins for NVIDIA's driver and cuBLAS. For tests only: nothing here is installed.
project(
  'graft-simulator', 'c',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['optimization=3', 'debug=false', 'warning_level=2', 'c_std=gnu17'],
)

cc = meson.get_compiler('c')
glib = dependency('glib-2.0', version: '>= 2.74')
maths = cc.find_library('m')

# nvcc knows where its headers are, however the toolkit was packaged.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', '/opt/cuda/bin/nvcc')
toolkit_args = []
foreach line : run_command(nvcc, '--dryrun', '-E', '-x', 'cu', '/dev/null', check: true).stderr().split('\n')
  if line.startswith('#$ INCLUDES="-I')
    toolkit_args += ['-isystem', line.split('"')[1].substring(2)]
  endif
endforeach

add_project_arguments(
  toolkit_args,
  '-D_GNU_SOURCE',
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74',
  '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74',
  '-Wno-unused-parameter', # handlers have fixed signatures
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wvla',
  # Simulated memory has no types, and simulated integers wrap.
  '-fno-strict-aliasing',
  '-fwrapv',
  # It runs where it is built, and its speed comes from vectorised loops over lanes.
  cc.get_supported_arguments('-march=native'),
  '-fno-math-errno',
  '-fno-trapping-math',
  '-fno-semantic-interposition',
  language: 'c',
)

# The counters must outlive dlclose(), to be reported at exit.
link_args = ['-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions']

driver = shared_library(
  'cuda',
  'device/machine.c', 'device/memory.c', 'device/ranges.c', 'device/stream.c',
  'libraries/context.c', 'libraries/modules.c', 'libraries/streams.c', 'libraries/transfers.c',
  'ptx/access.c', 'ptx/arithmetic.c', 'ptx/collective.c', 'ptx/execute.c', 'ptx/opcodes.c',
  'ptx/parse.c', 'ptx/program.c', 'ptx/shared.c',
  dependencies: [glib, maths], link_args: link_args, soversion: '1',
)

# build-aux/simulated-gpu offers this under the name of one version or another.
cublas = shared_library(
  'simulated-cublas', 'libraries/cublas.c', 'libraries/gemm.c',
  dependencies: [glib, maths], link_args: link_args, link_with: driver,
)

# NCCL's header is no part of the toolkit.
if cc.has_header('nccl.h', args: toolkit_args)
  shared_library(
    'nccl', 'libraries/nccl.c',
    dependencies: glib, link_args: link_args, link_with: driver, soversion: '2',
  )
endif

# Nor is cuDNN's.
if cc.has_header('cudnn.h', args: toolkit_args)
  shared_library(
    'simulated-cudnn', 'libraries/cudnn.c',
    dependencies: [glib, maths], link_args: link_args, link_with: driver,
  )
endif

if get_option('tests')
  subdir('tests')
endif
