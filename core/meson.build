core_includes = include_directories('.', '..')

core_public_deps = [
  dependency('gio-2.0', version: '>= 2.74', include_type: 'system'),
  dependency('jansson', version: '>= 2.14', include_type: 'system'),
  cc.find_library('m'),
]

core_deps = core_public_deps + [
  dependency('dl'),
  dependency('gdk-pixbuf-2.0', include_type: 'system'),
  dependency('lapacke', include_type: 'system'),
  dependency('lcms2', include_type: 'system'),
  dependency('libheif', version: '>= 1.15').partial_dependency(compile_args: true), # dlopen()
  dependency('libjpeg', version: '>= 2.0', include_type: 'system'),
  dependency('libpng', include_type: 'system'),
  dependency('libsoup-3.0', include_type: 'system'),
  dependency('libtiff-4', version: '>= 4.5', include_type: 'system'),
  dependency('libwebp', include_type: 'system'),
  dependency('libwebpdemux', include_type: 'system'),
  dependency('libwebpmux', include_type: 'system'),
  dependency('libxxhash', version: '>= 0.8', include_type: 'system'),
  dependency('libzstd', include_type: 'system'),
  dependency('openmp'),
  dependency('pangocairo', include_type: 'system'), # the labels of a grid's sheet
  dependency('yaml-0.1', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
  cc.find_library('dnnl', has_headers: 'dnnl.h'),
  cc.find_library('snappy', has_headers: 'snappy-c.h'),
]

# The kernels are compiled once for each instruction set, and cpu/backend.c chooses at run time.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma', '-mf16c'],
    'avx512': ['-mavx512f', '-mavx512bw', '-mavx512vl', '-mfma', '-mf16c'],
  }
endif

kernel_libraries = []
foreach name, flags : instruction_sets
  kernel_libraries += static_library(
    'kernels-' + name,
    files(
      'cpu/kernels/activate.c',
      'cpu/kernels/adapters.c',
      'cpu/kernels/attention.c',
      'cpu/kernels/conv.c',
      'cpu/kernels/delta-rule.c',
      'cpu/kernels/group-norm.c',
      'cpu/kernels/layer-norm.c',
      'cpu/kernels/loss.c',
      'cpu/kernels/matmul.c',
      'cpu/kernels/matvec.c',
      'cpu/kernels/optimizers.c',
      'cpu/kernels/pack.c',
      'cpu/kernels/panels.c',
      'cpu/kernels/rearrange.c',
      'cpu/kernels/rowwise.c',
      'cpu/kernels/table.c',
      'cpu/kernels/tile.c',
      'cpu/kernels/winograd.c',
    ),
    c_args: flags + ['-DGRAFT_ISA=' + name, '-ffp-contract=fast', '-fno-math-errno'],
    override_options: ['optimization=' + (get_option('b_sanitize') == 'none' ? '3' : '1')],
    include_directories: core_includes,
    dependencies: core_public_deps,
  )
endforeach

# Each of these may include only those before it, which build-aux/check-includes.py checks.
layers = [
  'base', 'graph', 'plan', 'cpu', 'cuda', 'io', 'text', 'dataset', 'nn', 'schedulers', 'networks', 'models',
  'options', 'lora-files', 'lora-tools', 'runtime', 'vision', 'runs', 'train', 'tools', 'import', 'job',
]

core_sources = cuda_sources
foreach folder : layers
  if folder != 'cuda' # the top level has read it, for the version of CUDA
    subdir(folder)
  endif
endforeach

core_library = static_library(
  'graft-core',
  core_sources,
  cuda_objects,
  c_args: ['-ftree-vectorize'],
  c_pch: 'pch/core.h',
  include_directories: core_includes,
  dependencies: core_deps,
  link_whole: kernel_libraries,
)

core = declare_dependency(
  include_directories: core_includes,
  dependencies: core_public_deps,
  link_with: core_library,
)
