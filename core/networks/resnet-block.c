#include "networks/resnet-block.h"

GraftTensor *
graft_resnet_block(GraftScope scope, GraftTensor *x, GraftTensor *time, int width,
                   GraftGroupNorm norm)
{
  GraftTensor *h;

  graft_graph_begin_block(scope.graph);
  h = graft_group_norm(graft_in(scope, "norm1"), x, norm.groups, norm.epsilon, GRAFT_SILU);
  h = graft_conv(graft_in(scope, "conv1"), h, 3, width);
  if (time != NULL)
    h = graft_op_modulate(
      h,
      (GraftModulation){1, .shift = graft_linear(graft_in(scope, "time_emb_proj"), time, width)});
  h = graft_group_norm(graft_in(scope, "norm2"), h, norm.groups, norm.epsilon, GRAFT_SILU);

  if (graft_channels(x) != width)
    x = graft_conv(graft_in(scope, "conv_shortcut"), x, 1, width);
  x = graft_conv_onto(graft_in(scope, "conv2"), h, 3, x);
  graft_graph_end_block(scope.graph);
  return x;
}
