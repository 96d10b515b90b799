#include "networks/smolvlm-tower.h"

static void
configure(gpointer network, GraftConfig *whole)
{
  GraftSmolVlmTower *self = network;
  g_autoptr(GraftConfig) config = graft_network_own_config(network, whole);
  g_autoptr(GraftConfig) text = graft_config_within(whole, "text_config");

  /* The published files leave out some of these. */
  json_object_update_missing_new(
    config->root, graft_constants("{'hidden_size': 1152, 'intermediate_size': 3072,"
                                  " 'num_attention_heads': 16, 'layer_norm_eps': 1e-6,"
                                  " 'hidden_act': 'gelu_pytorch_tanh'}"));
  graft_vit_configure(&self->parent, config);
  self->merged = graft_config_int(whole, "scale_factor", 2, 1, 16);
  graft_config_require(whole, "scale_factor",
                       self->parent.embedding.side / self->parent.patch % self->merged == 0);
  self->tokens = self->parent.embedding.rows / (self->merged * self->merged);
  self->out_width = graft_config_int(text, "hidden_size", 4096, 1, 32768);
  if (whole->error == NULL)
    whole->error = g_steal_pointer(&config->error);
}

static void
rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "vision_model.", "");
  graft_weights_rename(weights, "model.", "");
}

static GraftTensor *
encode(GraftScope scope, GraftTensor *pixels)
{
  const GraftSmolVlmTower *self = scope.network;
  const GraftVit *vit = &self->parent;
  int merged = self->merged, across = vit->embedding.side / vit->patch / merged;
  GraftTensor *x = graft_layer_norm(graft_in(scope, "post_layernorm"),
                                    graft_vit_forward(scope, pixels), vit->layers.epsilon);

  /* [down, merged, across, merged × width] → [down, across, merged, merged × width] */
  x =
    graft_op_transpose(x, (GraftMatrices){merged, across, (gint64) merged * vit->layers.width},
                       GRAFT_SHAPE(1, self->tokens, (gint64) merged * merged * vit->layers.width));
  return graft_linear_unbiased(graft_in(scope, "connector.modality_projection.proj"), x,
                               self->out_width);
}

const GraftNetworkClass graft_smolvlm_tower_class = {
  sizeof(GraftSmolVlmTower), "model",          rename_keys,
  .configure = configure,    .encode = encode, .config_key = "vision_config"};
