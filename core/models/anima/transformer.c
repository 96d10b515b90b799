/* Anima's transformer, which is that of Cosmos-Predict2 on one frame: the image attends to itself
 * and then to the text, and each of those and the MLP has a low-rank modulation of its own. */
#include "networks/mmdit.h"

#include <math.h>

typedef struct {
  GraftNetwork parent;
  int heads, head_size, width, hidden_width, blocks;
  int bottleneck; /* of each modulation */
  GraftRotary rotary;
} GraftAnimaTransformer;

#define AXES 3
#define EPSILON 1e-6F
#define HEAD_EPSILON 1e-5F

/* The frame is always 0, so the base of the rows and columns serves all three axes. */
static void
configure_rotary(GraftAnimaTransformer *self, GraftConfig *config)
{
  int across = self->head_size / 6 * 2;
  float scales[AXES] = {0};

  graft_config_numbers(config, "rope_scale", scales, AXES);
  graft_config_require(config, "rope_scale", scales[1] > 0 && scales[1] == scales[2]);
  graft_config_require(config, "attention_head_dim", self->head_size % 2 == 0);
  self->rotary = (GraftRotary){{self->head_size - 2 * across, across, across},
                               10000 * pow(scales[1], across / (across - 2.0))};
}

static void
configure(gpointer network, GraftConfig *config)
{
  GraftAnimaTransformer *self = network;

  graft_config_expect(config,
                      "{\"_class_name\": \"CosmosTransformer3DModel\", \"patch_size\": [1, 2, 2],"
                      " \"concat_padding_mask\": true, \"extra_pos_embed_type\": null,"
                      " \"use_crossattn_projection\": false, \"img_context_dim_in\": null}");
  self->parent.channels = graft_mmdit_channels(config, "out_channels", 16);
  self->parent.text_width = graft_config_int(config, "text_embed_dim", 1024, 1, 1 << 17);
  self->heads = graft_config_int(config, "num_attention_heads", 32, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 12, 1024);
  self->width = self->heads * self->head_size;
  self->hidden_width = graft_mmdit_mlp_width(config, self->width, 4);
  self->blocks = graft_config_int(config, "num_layers", 28, 1, 256);
  self->bottleneck = graft_config_int(config, "adaln_lora_dim", 256, 1, 32768);
  configure_rotary(self, config);
}

static void
fill_sigma(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  *(float *) values = conditions->info[sample].timestep / 1000;
}

static GraftTensor *
modulation(GraftScope scope, GraftTensor *time, GraftTensor *shared)
{
  const GraftAnimaTransformer *self = scope.network;
  GraftTensor *h = graft_linear_unbiased(graft_in(scope, "linear_1"), time, self->bottleneck);

  return graft_linear_unbiased_onto(graft_in(scope, "linear_2"), h, shared);
}

/* Nine vectors for each block, and then the head's two. */
static GraftTensor *
embed_modulations(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftAnimaTransformer *self = scope.network;
  GraftScope embedder = graft_in(scope, "time_embed.t_embedder");
  int count = 3 * self->blocks;
  g_autofree GraftTensor **vectors = g_new(GraftTensor *, count + 1);
  GraftTensor *time = graft_op_sinusoid(
    graft_derived(scope, "sigmas", GRAFT_F32, GRAFT_SHAPE(shape->batch), fill_sigma), self->width);
  GraftTensor *shared = graft_linear_unbiased(graft_in(embedder, "linear_1"), time, self->width);

  shared = graft_linear_unbiased(graft_in(embedder, "linear_2"),
                                 graft_op_activate(shared, GRAFT_SILU), 3L * self->width);
  time = graft_rms_norm(graft_in(scope, "time_embed.norm"), time, EPSILON);
  time = graft_op_activate(time, GRAFT_SILU);
  for (int i = 0; i < count; i++)
    vectors[i] =
      modulation(graft_in(scope, "transformer_blocks.%d.norm%d", i / 3, 1 + i % 3), time, shared);
  vectors[count] =
    modulation(graft_in(scope, "norm_out"), time, graft_op_channels(shared, 0, 2L * self->width));
  return graft_fold(graft_op_concat, vectors, count + 1);
}

/* The rows of zeros after the text are attended too. */
static GraftTensor *
attend_text(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *text)
{
  GraftTensor *qkv[3] = {graft_linear_unbiased(graft_in(scope, "to_q"), x, graft_channels(x))};

  graft_linears(scope, GRAFT_STRINGS("to_k", "to_v"), text, graft_channels(x), FALSE, qkv + 1);
  return graft_mmdit_attend(spec, scope, qkv, NULL);
}

static GraftTensor *
block(GraftScope scope, int index, GraftTensor *x, GraftTensor *angles,
      const GraftDenoiserInputs *in)
{
  const GraftAnimaTransformer *self = scope.network;
  GraftMmditSpec spec = {self->heads, self->head_size, HEAD_EPSILON, .rotates_halves = TRUE};

  graft_graph_begin_block(scope.graph);
  for (int i = 0; i < 3; i++) {
    GraftScope attention = graft_in(scope, "attn%d", i + 1);
    GraftAdaLn adaln = graft_adaln_chunk(in->modulations, self->width, 3 * index + i);
    GraftTensor *h = graft_adaln(x, adaln, EPSILON);

    if (i < 2) {
      h = i == 0 ? graft_mmdit_self_attention(&spec, attention, h, angles)
                 : attend_text(&spec, attention, h, in->text.rows);
      h = graft_linear_unbiased(graft_in(attention, "to_out.0"), h, self->width);
    } else {
      h = graft_feed_forward(graft_in(scope, "ff"), h, self->hidden_width, GRAFT_GELU, FALSE);
    }
    x = graft_adaln_gate(x, h, adaln);
  }
  graft_graph_end_block(scope.graph);
  return x;
}

static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  graft_put_image_positions(values, conditions, conditions->shape.size,
                            (GraftImagePositions){AXES, 1, .origin = {0}});
}

/* One more channel would mark padding. Patches go in by channel, and come out by pixel. */
static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftAnimaTransformer *self = scope.network;
  GraftTensor *x = graft_op_patch(in->latents, FALSE);

  x = graft_op_concat(
    x, graft_derived_zeros(scope, "padding", graft_shape_with_channels(x->shape, 4)));
  x = graft_linear_unbiased(graft_in(scope, "patch_embed.proj"), x, self->width);

  GraftTensor *angles = graft_derived_angles(scope, "image_positions", graft_batch(x),
                                             graft_tokens(x), self->rotary, fill_positions);
  for (int i = 0; i < self->blocks; i++)
    x = block(graft_in(scope, "transformer_blocks.%d", i), i, x, angles, in);

  GraftTensor *last =
    graft_op_channels(in->modulations, 9L * self->blocks * self->width, 2L * self->width);
  x = graft_adaln(x, graft_adaln_pair(last), EPSILON);
  return graft_op_unpatch(
    graft_linear_unbiased(graft_in(scope, "proj_out"), x, 4L * self->parent.channels), TRUE);
}

/* Single files have NVIDIA's keys. */
static const GraftKeyRule rules[] = {
  {"^patch_embed.proj.", .to = "^x_embedder.proj.1."},
  {"^time_embed.t_embedder.", .to = "^t_embedder.1."},
  {"^time_embed.norm.", .to = "^t_embedding_norm."},
  {"^norm_out.linear_", .to = "^final_layer.adaln_modulation."},
  {"^proj_out.", .to = "^final_layer.linear."},
  {"^transformer_blocks.", .to = "^blocks."},
  {".norm1.linear_", .to = ".adaln_modulation_self_attn."},
  {".norm2.linear_", .to = ".adaln_modulation_cross_attn."},
  {".norm3.linear_", .to = ".adaln_modulation_mlp."},
  {".attn1.", .to = ".self_attn."},
  {".attn2.", .to = ".cross_attn."},
  {".to_q.", .to = ".q_proj."},
  {".to_k.", .to = ".k_proj."},
  {".to_v.", .to = ".v_proj."},
  {".to_out.0.", .to = ".output_proj."},
  {".norm_q.", .to = ".q_norm."},
  {".norm_k.", .to = ".k_norm."},
  {".ff.net.0.proj.", .to = ".mlp.layer1."},
  {".ff.net.2.", .to = ".mlp.layer2."},
  {0},
};

static const GraftKeyMap native = {.rules = rules};

/* The text conditioner is a network of its own, and the rest are tables and counters. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_skip(weights, "^(llm_adapter\\.|pos_embedder\\.|accum_)|_extra_state$");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "patch_embed.proj.weight");

  graft_infer_set_int(m, "in_channels", graft_infer_dim(m, 1, "patch_embed.proj.weight") / 4 - 1);
  graft_mmdit_infer_heads(m, "transformer_blocks.0.attn1", width);
  graft_infer_set_dim(m, "text_embed_dim", 1, "transformer_blocks.0.attn2.to_k.weight");
  graft_infer_set_dim(m, "adaln_lora_dim", 0, "norm_out.linear_1.weight");
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({2048, 28}));
}

static const GraftNetworkFile single_file = {
  "time_embed.norm.weight", {&native}, infer_config, rename_keys};

const GraftNetworkClass graft_anima_transformer_class = {sizeof(GraftAnimaTransformer),
                                                         "diffusion_pytorch_model",
                                                         .file = &single_file,
                                                         .lora_keys = &native,
                                                         .configure = configure,
                                                         .predict = predict,
                                                         .embed_modulations = embed_modulations};
