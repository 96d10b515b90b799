#include "networks/dinov2.h"

#include "io/image/levels.h"
#include "io/weights/repack.h"

static void
configure(gpointer network, GraftConfig *config)
{
  GraftVit *self = network;

  graft_config_expect(config, "{\"model_type\": \"dinov2\", \"use_swiglu_ffn\": false, "
                              "\"qkv_bias\": true, \"hidden_act\": \"gelu\"}");
  graft_vit_configure(self, config);
  self->layers.hidden_width = self->layers.width * graft_config_int(config, "mlp_ratio", 4, 1, 16);
  self->layers.epsilon = (float) graft_config_positive(config, "layer_norm_eps", 1e-6);
  self->layers.activation = GRAFT_GELU;
  self->layers.has_layer_scale = TRUE;
}

static const GraftKeyRule rules[] = {
  {"^embeddings.patch_embedding.", .to = "^embeddings.patch_embeddings.projection."},
  {"^encoder.layers.", .to = "^encoder.layer."},
  {".layer_norm", .to = ".norm"},
  {".self_attn.q_proj.", .to = ".attention.attention.query."},
  {".self_attn.k_proj.", .to = ".attention.attention.key."},
  {".self_attn.v_proj.", .to = ".attention.attention.value."},
  {".self_attn.out_proj.", .to = ".attention.output.dense."},
  {".layer_scale1", .to = ".layer_scale1.lambda1"},
  {".layer_scale2", .to = ".layer_scale2.lambda1"},
  {0},
};

static void
map_keys(GraftWeights *weights)
{
  static const GraftKeyMap key_map = {.rules = rules};

  graft_weights_map_keys(weights, &key_map, NULL);
}

/* The filter takes three channels at a time. */
static void
resize_table(const float *table, GraftSize from, GraftSize to, gsize width, float *resized)
{
  g_autofree float *three = g_new0(float, 3 * graft_size_pixels(from));

  for (gsize first = 0; first < width; first += 3) {
    gsize size = MIN(width - first, 3) * sizeof(float);

    for (gsize i = 0; i < graft_size_pixels(from); i++)
      memcpy(three + 3 * i, table + i * width + first, size);

    g_autofree float *scaled = graft_levels_resize(three, from, to, GRAFT_FILTER_ALIASED_BICUBIC);
    for (gsize i = 0; i < graft_size_pixels(to); i++)
      memcpy(resized + i * width + first, scaled + 3 * i, size);
  }
}

float *
graft_dinov2_positions(const GraftVit *self, int side, GError **error)
{
  gint64 width = self->layers.width, rows = 1 + self->embedding.rows;
  GraftSize from = {self->embedding.side / self->patch, self->embedding.side / self->patch, 0},
            to = {side / self->patch, side / self->patch, 0};
  const GraftStoredTensor *stored = graft_weights_claim(
    self->parent.weights, "embeddings.position_embeddings", GRAFT_SHAPE(1, rows, width), error);

  if (stored == NULL)
    return NULL;

  g_autofree float *table = g_new(float, (rows * width));
  float *positions = g_new(float, (1 + graft_size_pixels(to)) * width);

  graft_stored_expand(stored, 0, rows * width, table);
  memcpy(positions, table, width * sizeof(float));
  resize_table(table + width, from, to, width, positions + width);
  return positions;
}

GraftTensor *
graft_dinov2_forward(GraftScope scope, GraftTensor *pixels, const float *positions)
{
  const GraftClipLayers *layers = &((const GraftVit *) scope.network)->layers;
  GraftTensor *x = graft_vit_embed(scope, pixels);
  GraftTensor *class =
    graft_weight(graft_in(scope, "embeddings.cls_token"), GRAFT_SHAPE(1, 1, layers->width));

  x = graft_op_join(graft_op_cast(graft_op_fp32_row(class), x->type), x);
  x = graft_vit_add_positions(scope, x,
                              graft_graph_frozen(scope.graph, GRAFT_F32,
                                                 GRAFT_SHAPE(graft_tokens(x), layers->width),
                                                 positions));
  x = graft_clip_layers_forward(layers, scope, x);
  return graft_layer_norm(graft_in(scope, "layernorm"), x, layers->epsilon);
}

const GraftNetworkClass graft_dinov2_class = {sizeof(GraftVit), "model", map_keys,
                                              .configure = configure};
