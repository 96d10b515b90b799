#include "nn/mlp.h"

GraftTensor *
graft_feed_forward(GraftScope scope, GraftTensor *x, gint64 hidden, GraftActivation activation,
                   gboolean biased)
{
  GraftLinear *linear = biased ? graft_linear : graft_linear_unbiased;
  GraftTensor *h = graft_op_activate(linear(graft_in(scope, "net.0.proj"), x, hidden), activation);

  return linear(graft_in(scope, "net.2"), h, graft_channels(x));
}

GraftTensor *
graft_swiglu(GraftScope scope, const char *const *names, GraftTensor *x, gint64 hidden)
{
  GraftTensor *gate = graft_linear_unbiased(graft_in(scope, "%s", names[0]), x, hidden);
  GraftTensor *up = graft_linear_unbiased(graft_in(scope, "%s", names[1]), x, hidden);

  return graft_linear_unbiased(graft_in(scope, "%s", names[2]),
                               graft_op_gated(gate, up, GRAFT_SILU), graft_channels(x));
}

GraftTensor *
graft_fused_swiglu(GraftScope scope, GraftTensor *x, gint64 hidden, GraftTensor *residual)
{
  GraftScope out = graft_in(scope, "linear_out");
  GraftTensor *h = graft_linear_unbiased(graft_in(scope, "linear_in"), x, 2 * hidden);

  h = graft_op_gate(h, GRAFT_SILU, 0);
  return residual != NULL ? graft_linear_unbiased_onto(out, h, residual)
                          : graft_linear_unbiased(out, h, graft_channels(x));
}
