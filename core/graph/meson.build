core_sources += files(
  'gradient.c',
  'graph.c',
  'node.c',
  'ops.c',
  'parts.c',
  'rearrange.c',
  'seams.c',
  'simplify.c',
  'tensor.c',
  'tokens.c',
  'trim.c',
  'update.c',
)
