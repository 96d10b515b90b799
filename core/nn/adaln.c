#include "nn/adaln.h"

GraftAdaLn
graft_adaln_chunk(GraftTensor *vectors, gint64 width, int index)
{
  GraftTensor *chunks[3];

  for (int i = 0; i < 3; i++)
    chunks[i] = graft_op_channels(vectors, (3L * index + i) * width, width);
  return (GraftAdaLn){chunks[0], chunks[1], chunks[2]};
}

GraftTensor *
graft_adaln(GraftTensor *x, GraftAdaLn adaln, float epsilon)
{
  return graft_op_modulate(graft_op_layer_norm(x, NULL, NULL, epsilon),
                           (GraftModulation){1, adaln.scale, .shift = adaln.shift});
}

GraftTensor *
graft_adaln_gate(GraftTensor *x, GraftTensor *h, GraftAdaLn adaln)
{
  return graft_op_modulate(h, (GraftModulation){0, adaln.gate, .addend = x});
}
