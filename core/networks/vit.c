#include "networks/vit.h"

#include "io/image/levels.h"

void
graft_vit_configure(GraftVit *self, GraftConfig *config)
{
  int side = graft_config_int(config, "image_size", 224, 1, 1024);

  graft_config_expect(config, "{\"num_channels\": 3}");
  self->patch = graft_config_int(config, "patch_size", 32, 2, 64);
  graft_config_require(config, "patch_size", side % self->patch == 0);
  graft_clip_layers_configure(&self->layers, config);
  self->layers.tap = self->layers.depth;
  self->embedding = (GraftImageEmbeddingSpec){side, (side / self->patch) * (side / self->patch),
                                              self->layers.width};
  self->antialias = TRUE;
}

static void
configure(gpointer network, GraftConfig *config)
{
  GraftVit *self = network;

  graft_config_expect(config, "{\"model_type\": \"clip_vision_model\"}");
  graft_vit_configure(self, config);
  self->layers.tap--;
  self->embedding.rows++;
}

static void
rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "vision_model.", "");
}

static void
preprocess(gconstpointer network, const float *pixels, GraftSize size, float *result)
{
  const GraftVit *self = network;
  GraftSize square = {self->embedding.side, self->embedding.side, 0};
  g_autofree float *levels = graft_levels_new(pixels, size, 3, self->antialias);
  g_autofree float *scaled = graft_levels_resize(
    levels, size, square, self->antialias ? GRAFT_FILTER_BICUBIC : GRAFT_FILTER_ALIASED_BICUBIC);

  for (gsize i = 0; i < 3 * graft_size_pixels(square); i++)
    result[i] = graft_clip_normalise(scaled[i], (int) (i % 3));
}

static void
fill_position_ids(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint32 i = 0; i < count; i++)
    ((gint32 *) values)[i] = i;
}

static GraftTensor *
embed_patches(GraftScope scope, GraftTensor *pixels, GraftTensor *bias)
{
  const GraftVit *self = scope.network;
  GraftTensor *filters = graft_weight(graft_in(scope, "embeddings.patch_embedding.weight"),
                                      GRAFT_SHAPE(self->layers.width, 3, self->patch, self->patch));

  return graft_op_conv(pixels, filters, (GraftConvGeometry){self->patch, 0, 0},
                       (GraftEpilogue){bias, .scale = 1});
}

GraftTensor *
graft_vit_add_positions(GraftScope scope, GraftTensor *x, GraftTensor *table)
{
  GraftTensor *ids =
    graft_derived(scope, "patches", GRAFT_I32, GRAFT_SHAPE(1, graft_tokens(x)), fill_position_ids);

  return graft_op_add(x, graft_op_embed(ids, table, NULL));
}

static GraftTensor *
add_positions(GraftScope scope, GraftTensor *x)
{
  return graft_vit_add_positions(
    scope, x,
    graft_weight(graft_in(scope, "embeddings.position_embedding.weight"),
                 GRAFT_SHAPE(graft_tokens(x), graft_channels(x))));
}

GraftTensor *
graft_vit_embed(GraftScope scope, GraftTensor *pixels)
{
  gint64 width = ((const GraftVit *) scope.network)->layers.width;
  GraftTensor *bias =
    graft_weight(graft_in(scope, "embeddings.patch_embedding.bias"), GRAFT_SHAPE(width));
  GraftTensor *x = embed_patches(scope, pixels, bias);

  return graft_op_reshape(x, GRAFT_SHAPE(1, graft_tokens(x), width));
}

GraftTensor *
graft_vit_forward(GraftScope scope, GraftTensor *pixels)
{
  return graft_clip_layers_forward(&((const GraftVit *) scope.network)->layers, scope,
                                   add_positions(scope, graft_vit_embed(scope, pixels)));
}

static GraftTensor *
encode(GraftScope scope, GraftTensor *pixels)
{
  const GraftClipLayers *clip = &((const GraftVit *) scope.network)->layers;
  GraftTensor *x = embed_patches(scope, pixels, NULL);
  GraftTensor *class =
    graft_weight(graft_in(scope, "embeddings.class_embedding"), GRAFT_SHAPE(clip->width));

  x = add_positions(scope, graft_op_join(graft_op_cast(graft_op_fp32_row(class), x->type), x));
  x = graft_layer_norm(graft_in(scope, "pre_layrnorm"), x, clip->epsilon); /* sic */
  return graft_clip_layers_forward(clip, scope, x);
}

static const GraftKeyRule native_rules[] = {
  {"^embeddings.class_embedding", .to = "^cls_embedding"},
  {"^embeddings.position_embedding.weight", .to = "^pos_embedding"},
  {"^embeddings.", .to = "^"},
  {"^pre_layrnorm.", .to = "^pre_norm."},
  {"^encoder.layers.", .to = "^transformer."},
  {".layer_norm", .to = ".norm"},
  {".self_attn.q_proj.", .to = ".attn.to_qkv.", 0, 3},
  {".self_attn.k_proj.", .to = ".attn.to_qkv.", 1, 3},
  {".self_attn.v_proj.", .to = ".attn.to_qkv.", 2, 3},
  {".self_attn.out_proj.", .to = ".attn.proj."},
  {".mlp.fc1.", .to = ".mlp.0."},
  {".mlp.fc2.", .to = ".mlp.2."},
  {0},
};

static const GraftKeyMap native = {.rules = native_rules};

/* Shapes do not show the heads and the activation, which are taken to be those of ViT-H. */
static void
infer_config(GraftConfigInference m)
{
  const char *positions = "embeddings.position_embedding.weight";
  int patch = graft_infer_dim(m, 2, "embeddings.patch_embedding.weight");
  int width = graft_infer_dim(m, 0, "embeddings.patch_embedding.weight");
  int rows = graft_infer_dim(m, graft_infer_dim(m, 0, "%s", positions) == 1, "%s", positions);

  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_int(m, "patch_size", patch);
  graft_infer_set_int(m, "image_size", MIN(patch, 1024) * (int) lround(sqrt(rows - 1)));
  graft_infer_set_dim(m, "intermediate_size", 0, "encoder.layers.0.mlp.fc1.weight");
  graft_infer_depth(m, "num_hidden_layers", "encoder.layers.", width, GRAFT_DEPTHS({1280, 32}));
  graft_infer_assume(m, graft_constants("{'num_attention_heads': 16, 'hidden_act': 'gelu'}"));
}

static const GraftNetworkFile single_file = {
  "embeddings.class_embedding", {&native}, .infer_config = infer_config};

const GraftNetworkClass graft_vit_class = {sizeof(GraftVit),
                                           "model",
                                           rename_keys,
                                           &single_file,
                                           .configure = configure,
                                           .encode = encode,
                                           .preprocess = preprocess};
