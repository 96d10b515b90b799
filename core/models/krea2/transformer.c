/* Krea 2's transformer. It fuses the text encoder's hidden states, and then text and image share
 * one stream. Attention has grouped queries and a sigmoid gate, and every norm is zero-centred. */
#include "networks/mmdit.h"

typedef struct {
  int width, heads, key_heads, hidden_width;
} BlockSizes;

typedef struct {
  GraftNetwork parent;
  BlockSizes main, text;
  int blocks, layerwise_blocks, refiner_blocks;
  int states; /* of the text encoder, for each token */
  int time_channels;
  float epsilon;
  GraftRotary rotary;
} GraftKrea2Transformer;

#define AXES 3

static void
configure(gpointer network, GraftConfig *config)
{
  GraftKrea2Transformer *self = network;
  BlockSizes *main = &self->main, *text = &self->text;
  int head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);

  graft_config_expect(config, "{\"_class_name\": \"Krea2Transformer2DModel\"}");
  self->parent.channels =
    graft_config_int(config, "in_channels", 64, 4, 4 * GRAFT_MAX_LATENT_CHANNELS) / 4;
  main->heads = graft_config_int(config, "num_attention_heads", 48, 1, 256);
  main->key_heads = graft_config_int(config, "num_key_value_heads", 12, 1, 256);
  main->hidden_width = graft_config_int(config, "intermediate_size", 16384, 1, 1 << 17);
  main->width = main->heads * head_size;
  text->heads = graft_config_int(config, "text_num_attention_heads", 20, 1, 256);
  text->key_heads = graft_config_int(config, "text_num_key_value_heads", 20, 1, 256);
  text->hidden_width = graft_config_int(config, "text_intermediate_size", 6912, 1, 1 << 17);
  text->width = graft_config_int(config, "text_hidden_dim", 2560, 1, 32768);
  graft_config_require(config, "num_key_value_heads", main->heads % main->key_heads == 0);
  graft_config_require(config, "text_num_key_value_heads", text->heads % text->key_heads == 0);
  graft_config_require(config, "text_hidden_dim", text->width % text->heads == 0);

  self->states = graft_config_int(config, "num_text_layers", 12, 1, 64);
  self->parent.text_width = self->states * text->width;
  self->blocks = graft_config_int(config, "num_layers", 28, 1, 256);
  self->layerwise_blocks = graft_config_int(config, "num_layerwise_text_blocks", 2, 0, 256);
  self->refiner_blocks = graft_config_int(config, "num_refiner_text_blocks", 2, 0, 256);
  self->time_channels = graft_config_int(config, "timestep_embed_dim", 256, 2, 4096);
  self->epsilon = (float) graft_config_positive(config, "norm_eps", 1e-5);
  self->rotary.base = graft_config_positive(config, "rope_theta", 1000);
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, head_size);
}

static GraftTensor *
norm(GraftScope scope, GraftTensor *x, gint64 size)
{
  return graft_zero_centred_rms_norm(scope, x, size,
                                     ((const GraftKrea2Transformer *) scope.network)->epsilon);
}

/* What a run of blocks shares. Each pointer may be NULL. */
typedef struct {
  const BlockSizes *sizes;
  GraftTensor *mask, *angles, *vectors;
} Pass;

static GraftTensor *
attend(GraftScope scope, GraftTensor *x, Pass pass)
{
  const BlockSizes *sizes = pass.sizes;
  gint64 head_size = sizes->width / sizes->heads;
  GraftTensor *q_gate[2], *kv[2];

  graft_linears(scope, GRAFT_STRINGS("to_q", "to_gate"), x, sizes->width, FALSE, q_gate);
  graft_linears(scope, GRAFT_STRINGS("to_k", "to_v"), x, sizes->key_heads * head_size, FALSE, kv);

  GraftTensor *q = norm(graft_in(scope, "norm_q"), q_gate[0], head_size);
  if (pass.angles != NULL)
    q = graft_op_rotate(q, pass.angles, FALSE);
  kv[0] = norm(graft_in(scope, "norm_k"), kv[0], head_size);
  if (pass.angles != NULL)
    kv[0] = graft_op_rotate(kv[0], pass.angles, FALSE);
  for (int i = 0; i < 2; i++)
    kv[i] = graft_op_repeat_heads(kv[i], head_size, sizes->heads / sizes->key_heads);
  x = graft_op_attention(q, kv[0], kv[1], sizes->heads, (GraftAttentionMask){.mask = pass.mask});
  return graft_linear_unbiased(graft_in(scope, "to_out.0"),
                               graft_op_gated(q_gate[1], x, GRAFT_SIGMOID), sizes->width);
}

/* Its vectors have the scale before the shift. */
static GraftAdaLn
scale_first(GraftAdaLn adaln)
{
  return (GraftAdaLn){adaln.scale, adaln.shift, .gate = adaln.gate};
}

static GraftTensor *
block(GraftScope scope, GraftTensor *x, Pass pass)
{
  gint64 width = pass.sizes->width;

  graft_graph_begin_block(scope.graph);

  GraftTensor *vectors = pass.vectors != NULL ? graft_add_table(scope, pass.vectors, 6) : NULL;
  for (int half = 0; half < 2; half++) {
    GraftAdaLn adaln =
      vectors != NULL ? scale_first(graft_adaln_chunk(vectors, width, half)) : (GraftAdaLn){0};
    GraftTensor *h = norm(graft_in(scope, "norm%d", half + 1), x, width);

    if (vectors != NULL)
      h = graft_adaln_modulate(h, adaln);
    h = half == 0 ? attend(graft_in(scope, "attn"), h, pass)
                  : graft_swiglu(graft_in(scope, "ff"), GRAFT_STRINGS("gate", "up", "down"), h,
                                 pass.sizes->hidden_width);
    x = vectors != NULL ? graft_adaln_gate(x, h, adaln) : graft_op_add(x, h);
  }
  graft_graph_end_block(scope.graph);
  return x;
}

/* [batch, tokens, states × width] → [batch, tokens, width]. The first blocks attend across the
 * states of each token, and the last across the tokens. */
static GraftTensor *
fuse_text(GraftScope scope, GraftTensor *x)
{
  const GraftKrea2Transformer *self = scope.network;
  GraftShape fused = graft_shape_with_channels(x->shape, self->text.width);
  gint64 rows = graft_rows(x), width = self->text.width;
  Pass pass = {.sizes = &self->text};

  x = graft_op_reshape(x, GRAFT_SHAPE(rows, self->states, width));
  for (int i = 0; i < self->layerwise_blocks; i++)
    x = block(graft_in(scope, "layerwise_blocks.%d", i), x, pass);
  x = graft_op_transpose(x, (GraftMatrices){self->states, width, 1},
                         GRAFT_SHAPE(rows, width, self->states));
  x = graft_op_reshape(graft_linear_unbiased(graft_in(scope, "projector"), x, 1), fused);

  pass.mask = graft_derived(scope, "text_mask", GRAFT_I32,
                            GRAFT_SHAPE(graft_batch(x), graft_tokens(x)), graft_fill_text_mask);
  for (int i = 0; i < self->refiner_blocks; i++)
    x = block(graft_in(scope, "refiner_blocks.%d", i), x, pass);
  return x;
}

static GraftTensor *
gelu_mlp(GraftScope scope, GraftTensor *x, gint64 width)
{
  x = graft_op_activate(graft_linear(graft_in(scope, "linear_1"), x, width), GRAFT_TANH_GELU);
  return graft_linear(graft_in(scope, "linear_2"), x, width);
}

/* The six vectors that all blocks share, and then the timestep's embedding, for the head. */
static GraftTensor *
embed_modulations(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftKrea2Transformer *self = scope.network;
  GraftTensor *time = graft_op_sinusoid(graft_derived_timesteps(scope, shape), self->time_channels);

  time = gelu_mlp(graft_in(scope, "time_embed"), time, self->main.width);
  return graft_op_concat(graft_linear(graft_in(scope, "time_mod_proj"),
                                      graft_op_activate(time, GRAFT_TANH_GELU),
                                      6L * self->main.width),
                         time);
}

/* The text is at 0. */
static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  float *image = (float *) values + (gsize) conditions->shape.text_capacity * AXES;

  graft_fill_zeros(conditions, sample, values, count);
  graft_put_image_positions(image, conditions, conditions->shape.size,
                            (GraftImagePositions){AXES, 1, .origin = {0}});
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftKrea2Transformer *self = scope.network;
  GraftScope head = graft_in(scope, "final_layer");
  gint64 width = self->main.width, batch = in->shape->batch;
  GraftTensor *text = fuse_text(graft_in(scope, "text_fusion"), in->text.rows);

  text = norm(graft_in(scope, "txt_in.norm"), text, self->text.width);
  text = gelu_mlp(graft_in(scope, "txt_in"), text, width);

  GraftTensor *image = graft_linear(graft_in(scope, "img_in"), graft_mmdit_patches(in), width);
  GraftTensor *x = graft_op_join(text, image);
  Pass pass = {&self->main, .vectors = graft_op_channels(in->modulations, 0, 6 * width)};

  pass.mask = graft_derived(scope, "joint_mask", GRAFT_I32, GRAFT_SHAPE(batch, graft_tokens(x)),
                            graft_fill_text_mask);
  pass.angles =
    graft_derived_angles(scope, "positions", batch, graft_tokens(x), self->rotary, fill_positions);
  for (int i = 0; i < self->blocks; i++)
    x = block(graft_in(scope, "transformer_blocks.%d", i), x, pass);

  GraftTensor *time = graft_op_channels(in->modulations, 6 * width, width);
  GraftAdaLn last = graft_adaln_pair(graft_add_table(head, graft_op_concat(time, time), 2));

  x = norm(graft_in(head, "norm"), graft_op_tokens(x, graft_tokens(text), image->shape), width);
  x = graft_adaln_modulate(x, scale_first(last));
  return graft_op_unpatch(graft_linear(graft_in(head, "linear"), x, 4L * self->parent.channels),
                          FALSE);
}

/* Single files have Krea's own keys. */
static const GraftKeyRule rules[] = {
  {"^img_in.", .to = "^first."},
  {"^time_embed.linear_1.", .to = "^tmlp.0."},
  {"^time_embed.linear_2.", .to = "^tmlp.2."},
  {"^time_mod_proj.", .to = "^tproj.1."},
  {"^txt_in.norm.weight", .to = "^txtmlp.0.scale"},
  {"^txt_in.linear_1.", .to = "^txtmlp.1."},
  {"^txt_in.linear_2.", .to = "^txtmlp.3."},
  {"^text_fusion.", .to = "^txtfusion."},
  {"^transformer_blocks.", .to = "^blocks."},
  {"^final_layer.", .to = "^last."},
  {"^last.norm.weight", .to = "^last.norm.scale"},
  {"^last.scale_shift_table", .to = "^last.modulation.lin"},
  {".scale_shift_table", ".mod.lin", .flattened = TRUE},
  {".attn.to_out.0.", .to = ".attn.wo."},
  {".attn.to_gate.", .to = ".attn.gate."},
  {".attn.to_", .to = ".attn.w"},
  {".norm_q.weight", .to = ".qknorm.qnorm.scale"},
  {".norm_k.weight", .to = ".qknorm.knorm.scale"},
  {".norm1.weight", .to = ".prenorm.scale"},
  {".norm2.weight", .to = ".postnorm.scale"},
  {".ff.", .to = ".mlp."},
  {0},
};

static const GraftKeyMap native = {.rules = rules};

/* @keys are those of the heads, the key heads and the MLP's width. Returns the size of a head. */
static int
infer_block(GraftConfigInference m, const char *block, const char *const *keys)
{
  int head_size = graft_infer_dim(m, 0, "%s.attn.norm_q.weight", block);

  graft_infer_set_int(m, keys[0], graft_infer_dim(m, 0, "%s.attn.to_q.weight", block) / head_size);
  graft_infer_set_int(m, keys[1], graft_infer_dim(m, 0, "%s.attn.to_k.weight", block) / head_size);
  graft_infer_set_int(m, keys[2], graft_infer_dim(m, 0, "%s.ff.up.weight", block));
  return head_size;
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "img_in.weight");
  int head_size =
    infer_block(m, "transformer_blocks.0",
                GRAFT_STRINGS("num_attention_heads", "num_key_value_heads", "intermediate_size"));

  infer_block(m, "text_fusion.refiner_blocks.0",
              GRAFT_STRINGS("text_num_attention_heads", "text_num_key_value_heads",
                            "text_intermediate_size"));
  graft_infer_set_int(m, "attention_head_dim", head_size);
  graft_infer_set_dim(m, "in_channels", 1, "img_in.weight");
  graft_infer_set_dim(m, "timestep_embed_dim", 1, "time_embed.linear_1.weight");
  graft_infer_set_dim(m, "text_hidden_dim", 1, "txt_in.linear_1.weight");
  graft_infer_set_int(m, "num_text_layers", /* in GGUF, a single row may be a vector */
                      graft_infer_dim(m, 0, "text_fusion.projector.weight") *
                        graft_infer_dim(m, 1, "text_fusion.projector.weight"));
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({6144, 28}));
  graft_infer_depth(m, "num_layerwise_text_blocks", "text_fusion.layerwise_blocks.", width,
                    GRAFT_DEPTHS({6144, 2}));
  graft_infer_depth(m, "num_refiner_text_blocks", "text_fusion.refiner_blocks.", width,
                    GRAFT_DEPTHS({6144, 2}));
}

static const GraftNetworkFile single_file = {
  "text_fusion.projector.weight", {&native}, .infer_config = infer_config};

const GraftNetworkClass graft_krea2_transformer_class = {sizeof(GraftKrea2Transformer),
                                                         "diffusion_pytorch_model",
                                                         .file = &single_file,
                                                         .lora_keys = &native,
                                                         .configure = configure,
                                                         .predict = predict,
                                                         .embed_modulations = embed_modulations};
