kernels = custom_target(
  input: 'kernels.cu', output: 'kernels.fatbin', depend_files: 'mixture.h',
  command: [
    nvcc, '-fatbin', '--no-compress', '-std=c++17', '--fmad=false', '@INPUT@', '-o', '@OUTPUT@',
    '-gencode', 'arch=compute_75,code=[compute_75,sm_75]',
    '-gencode', 'arch=compute_80,code=[compute_80,sm_80]',
  ],
  build_by_default: true,
)

test_environment = {
  'G_DEBUG': 'fatal-warnings',
  'GRAFT_SIMULATOR_BUILD': meson.project_build_root(),
  'SIMULATED_GPU': meson.project_source_root() / '../../build-aux/simulated-gpu',
  'KERNELS': kernels.full_path(),
}

if get_option('cutlass') != ''
  printer = custom_target(
    input: 'cute-layouts.cu', output: 'cute-layouts',
    command: [nvcc, '-std=c++17', '-arch=sm_80', '-I', get_option('cutlass'), '@INPUT@', '-o', '@OUTPUT@'],
  )
  layouts = custom_target(output: 'layouts.txt', command: printer, capture: true, build_by_default: true)
  test_environment += {'CUTE_LAYOUTS': layouts.full_path()}
endif

program = executable(
  'test-simulator', 'results.c', 'rig.c', 'scenarios.c', 'test-simulator.c',
  c_args: '-ffp-contract=off', dependencies: [glib, maths], include_directories: '..', link_with: [driver, cublas],
)
test('simulator', program, env: test_environment, protocol: 'tap', timeout: 300)
