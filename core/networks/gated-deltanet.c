#include "networks/gated-deltanet.h"

#define TILED "linear_value_heads_are_tiled"

void
graft_deltanet_configure(GraftDeltaNet *net, GraftConfig *config)
{
  net->key_heads = graft_config_int(config, "linear_num_key_heads", 16, 1, 256);
  net->key_size = graft_config_int(config, "linear_key_head_dim", 128, 1, GRAFT_MAX_DELTA_KEY_SIZE);
  net->value_heads = graft_config_int(config, "linear_num_value_heads", 32, 1, 256);
  net->value_size = graft_config_int(config, "linear_value_head_dim", 128, 1, 1024);
  net->taps = graft_config_int(config, "linear_conv_kernel_dim", 4, 2, 16);
  net->is_tiled = graft_config_flag(config, TILED, FALSE);
  graft_config_require(config, "linear_num_value_heads", net->value_heads % net->key_heads == 0);
}

/* No shape tells the keys' heads apart. They are as wide as the values' in every published model.
 */
void
graft_deltanet_infer_config(GraftConfigInference m, const char *layer)
{
  int size = graft_infer_dim(m, 0, "%s.norm.weight", layer);
  int heads = graft_infer_dim(m, 0, "%s.A_log", layer);
  int channels = graft_infer_dim(m, 0, "%s.conv1d.weight", layer);

  graft_infer_set_int(m, "linear_value_head_dim", size);
  graft_infer_set_int(m, "linear_key_head_dim", size);
  graft_infer_set_int(m, "linear_num_value_heads", heads);
  graft_infer_set_int(m, "linear_num_key_heads", (channels / size - heads) / 2);
  graft_infer_set_int(m, "linear_conv_kernel_dim",
                      graft_infer_dim(m, 2, "%s.conv1d.weight", layer));
  if (g_strcmp0(graft_weights_metadata(m.weights, "general.architecture"), "qwen35") == 0)
    graft_infer_set(m, TILED, json_true());
}

/* Each channel on its own, over a token and those just before it. */
static GraftTensor *
convolve(const GraftDeltaNet *net, GraftScope scope, GraftTensor *x, GraftTensor *zeros)
{
  gint64 channels = graft_channels(x);
  GraftTensor *weight = graft_op_fp32_row(
    graft_weight(graft_in(scope, "conv1d.weight"), GRAFT_SHAPE(channels, 1, net->taps)));
  GraftTensor *taps =
    graft_op_transpose(weight, (GraftMatrices){channels, net->taps, 1}, weight->shape);
  GraftTensor *padded = graft_op_join(zeros, x), *sum = NULL;

  for (int tap = 0; tap < net->taps; tap++) {
    GraftTensor *scale = graft_op_channels(taps, tap * channels, channels);
    sum = graft_op_modulate(graft_op_tokens(padded, tap, x->shape),
                            (GraftModulation){0, scale, .addend = sum});
  }
  return sum;
}

static GraftTensor *
for_each_head(const GraftDeltaNet *net, GraftScope scope, const char *name)
{
  return graft_op_fp32_row(
    graft_weight(graft_in(scope, "%s", name), GRAFT_SHAPE(net->value_heads)));
}

/* Repeating the queries and keys costs less than reordering quantised matrices. */
static GraftTensor *
tile(const GraftDeltaNet *net, GraftTensor *heads)
{
  GraftTensor *all = heads;

  for (int i = 1; net->is_tiled && i < net->value_heads / net->key_heads; i++)
    all = graft_op_concat(all, heads);
  return all;
}

GraftTensor *
graft_deltanet(const GraftDeltaNet *net, GraftScope scope, GraftTensor *x, GraftTensor *zeros,
               float epsilon)
{
  gint64 keys = (gint64) net->key_heads * net->key_size,
         values = (gint64) net->value_heads * net->value_size;
  GraftTensor *qkv = graft_linear_unbiased(graft_in(scope, "in_proj_qkv"), x, 2 * keys + values);
  GraftDeltaRule rule = {.key_heads = net->is_tiled ? net->value_heads : net->key_heads};

  qkv = graft_op_activate(convolve(net, scope, qkv, zeros), GRAFT_SILU);
  rule.q = tile(net, graft_op_channels(qkv, 0, keys));
  rule.k = tile(net, graft_op_channels(qkv, keys, keys));
  rule.v = graft_op_channels(qkv, 2 * keys, values);
  rule.a = graft_linear_unbiased(graft_in(scope, "in_proj_a"), x, net->value_heads);
  rule.b = graft_linear_unbiased(graft_in(scope, "in_proj_b"), x, net->value_heads);
  rule.dt_bias = for_each_head(net, scope, "dt_bias");
  rule.a_log = for_each_head(net, scope, "A_log");

  GraftTensor *y =
    graft_head_norm(graft_in(scope, "norm"), graft_op_delta_rule(rule), net->value_size, epsilon);
  return graft_op_gated(graft_linear_unbiased(graft_in(scope, "in_proj_z"), x, values), y,
                        GRAFT_SILU);
}
