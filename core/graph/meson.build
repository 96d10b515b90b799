core_sources += files(
  'gradient.c',
  'graph.c',
  'node.c',
  'ops.c',
  'optimizers.c',
  'parts.c',
  'rearrange.c',
  'seams.c',
  'simplify.c',
  'tensor.c',
  'trim.c',
  'update.c',
)
