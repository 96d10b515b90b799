core_sources += files(
  'backend.c',
  'int8.c',
  'onednn-matmul.c',
  'onednn.c',
  'rounding.c',
)

# What multiplies in bf16 with AVX-512 BF16. All else on such a CPU is left to the AVX-512 kernels.
if host_machine.cpu_family() == 'x86_64'
  kernel_libraries += static_library(
    'kernels-bf16',
    files(
      'kernels/attention.c',
      'kernels/bf16-matmul.c',
      'kernels/bf16-pack.c',
      'kernels/conv.c',
      'kernels/pack.c',
      'kernels/tile.c',
    ),
    c_args: instruction_sets['avx512'] + [
      '-mavx512bf16', '-mavx512bw', '-mavx512vl', '-DGRAFT_ISA=bf16', '-DGRAFT_BF16_PRODUCTS',
      '-ffp-contract=fast', '-fno-math-errno',
    ],
    override_options: ['optimization=' + (get_option('b_sanitize') == 'none' ? '3' : '1')],
    include_directories: core_includes,
    dependencies: core_public_deps,
  )
endif
