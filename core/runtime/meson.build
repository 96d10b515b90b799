core_sources += files(
  'batch.c',
  'device.c',
  'dora-magnitudes.c',
  'encoders.c',
  'latent-preview.c',
  'modulation-cache.c',
  'pipeline-graphs.c',
  'pipeline.c',
  'runner.c',
  'sample-spec.c',
  'sampler.c',
  'trace.c',
)
