core_includes = include_directories('.', '..')

core_public_deps = [
  dependency('gio-2.0', version: '>= 2.74', include_type: 'system'),
  dependency('jansson', version: '>= 2.14', include_type: 'system'),
  cc.find_library('m'),
]

core_deps = core_public_deps + [
  dependency('gdk-pixbuf-2.0', include_type: 'system'),
  dependency('libsoup-3.0', include_type: 'system'),
  dependency('libxxhash', version: '>= 0.8', include_type: 'system'),
  dependency('openmp'),
  cc.find_library('dnnl', has_headers: 'dnnl.h'),
]

# The kernels are compiled once for each instruction set, and cpu/backend.c chooses at run time.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma', '-mf16c'],
    'avx512': ['-mavx512f', '-mfma', '-mf16c'],
  }
endif

kernel_libraries = []
foreach name, flags : instruction_sets
  kernel_libraries += static_library(
    'kernels-' + name,
    files(
      'cpu/kernels/attention.c',
      'cpu/kernels/conv.c',
      'cpu/kernels/group-norm.c',
      'cpu/kernels/layer-norm.c',
      'cpu/kernels/matmul.c',
      'cpu/kernels/pack.c',
      'cpu/kernels/rowwise.c',
      'cpu/kernels/table.c',
      'cpu/kernels/tile.c',
      'cpu/kernels/training.c',
      'cpu/kernels/winograd.c',
    ),
    c_args: flags + ['-DGRAFT_ISA=' + name, '-ffp-contract=fast', '-fno-math-errno'],
    override_options: ['optimization=' + (get_option('b_sanitize') == 'none' ? '3' : '1')],
    include_directories: core_includes,
    dependencies: core_public_deps,
  )
endforeach

core_library = static_library(
  'graft-core',
  files(
    'base/background.c',
    'base/digest.c',
    'base/error.c',
    'base/file.c',
    'base/format.c',
    'base/host.c',
    'base/progress.c',
    'base/random.c',
    'graph/gradient.c',
    'graph/graph.c',
    'graph/node.c',
    'graph/ops.c',
    'graph/tensor.c',
    'plan/engine.c',
    'plan/layout.c',
    'plan/plan.c',
    'plan/schedule.c',
    'plan/verify.c',
    'cpu/backend.c',
    'cpu/onednn.c',
    'cpu/team.c',
    'io/config.c',
    'io/http.c',
    'io/hub.c',
    'io/image.c',
    'io/json.c',
    'io/repository.c',
    'io/resample.c',
    'io/safetensors.c',
    'io/weights.c',
    'text/bpe.c',
    'text/clip-tokenizer.c',
    'nn/layers.c',
    'nn/lora.c',
    'models/catalogue.c',
    'models/clip.c',
    'models/ddpm.c',
    'models/model.c',
    'models/residual.c',
    'models/sd/family.c',
    'models/sd/unet.c',
    'models/vae.c',
    'dataset/bucket.c',
    'dataset/cache.c',
    'dataset/caption.c',
    'dataset/dataset.c',
    'dataset/order.c',
    'dataset/scan.c',
    'train/advice.c',
    'train/checkpoint.c',
    'train/event.c',
    'train/example.c',
    'train/feeder.c',
    'train/forecast.c',
    'train/lora-file.c',
    'train/metrics.c',
    'train/optimiser.c',
    'train/option-table.c',
    'train/options.c',
    'train/pipeline.c',
    'train/preset.c',
    'train/run-folder.c',
    'train/sample.c',
    'train/sampler.c',
    'train/setup.c',
    'train/sketcher.c',
    'train/trace.c',
    'train/trainer.c',
    'train/validator.c',
    'job/history.c',
    'job/job.c',
    'job/queue.c',
    'job/run.c',
    'job/series.c',
    'job/watch.c',
  ),
  c_args: ['-ftree-vectorize'],
  include_directories: core_includes,
  dependencies: core_deps,
  link_whole: kernel_libraries,
)

core = declare_dependency(
  include_directories: core_includes,
  dependencies: core_public_deps,
  link_with: core_library,
)
