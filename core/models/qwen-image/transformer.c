/* Qwen-Image's transformer: double-stream blocks only, each with its own modulation. */
#include "models/model.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int heads, head_size, blocks;
  GraftRotary rotary;
} GraftQwenTransformer;

#define AXES 3
#define EPSILON 1e-6F

static void
configure(gpointer network, GraftConfig *config)
{
  GraftQwenTransformer *self = network;

  graft_config_expect(config,
                      "{\"_class_name\": \"QwenImageTransformer2DModel\", \"patch_size\": 2,"
                      " \"guidance_embeds\": false, \"zero_cond_t\": false,"
                      " \"use_additional_t_cond\": false, \"use_layer3d_rope\": false}");
  self->parent.channels =
    graft_config_int(config, "out_channels", 16, 1, GRAFT_MAX_LATENT_CHANNELS);
  graft_config_require(config, "in_channels",
                       graft_config_int(config, "in_channels", 64, 1, 1024) ==
                         4 * self->parent.channels);
  self->parent.text_width = graft_config_int(config, "joint_attention_dim", 3584, 1, 1 << 17);
  self->heads = graft_config_int(config, "num_attention_heads", 24, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);
  self->blocks = graft_config_int(config, "num_layers", 60, 1, 256);
  self->rotary.base = 10000;
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

/* The image is centred on (0, 0, 0). */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;
  int rows = shape->size.height / conditions->grid.patch,
      columns = shape->size.width / conditions->grid.patch;
  float(*position)[AXES] = values;

  for (int row = rows / 2 - rows; row < rows / 2; row++)
    for (int column = columns / 2 - columns; column < columns / 2; column++)
      memcpy(position++, (float[AXES]){0, row, column}, sizeof *position);
}

/* The text runs along the diagonal from the image's edge. */
static void
fill_text_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;
  int edge = MAX(shape->size.height, shape->size.width) / conditions->grid.patch / 2;
  float(*position)[AXES] = values;

  for (int i = edge; i < edge + shape->text_capacity; i++)
    memcpy(position++, (float[AXES]){i, i, i}, sizeof *position);
}

/* For each block, the image's six vectors and the text's; then the head's two. */
static GraftTensor *
embed_modulations(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftQwenTransformer *self = scope.network;
  gint64 width = (gint64) self->heads * self->head_size;
  int count = 2 * self->blocks;
  g_autofree GraftTensor **vectors = g_new(GraftTensor *, count + 1);
  GraftTensor *time = graft_op_sinusoid(graft_derived_timesteps(scope, shape), 256);

  time = graft_time_mlp(graft_in(scope, "time_text_embed.timestep_embedder"), time, width, TRUE);
  time = graft_op_activate(time, GRAFT_SILU);
  for (int i = 0; i < count; i++)
    vectors[i] = graft_linear(
      graft_in(scope, "transformer_blocks.%d.%s_mod.1", i / 2, i % 2 == 0 ? "img" : "txt"), time,
      6 * width);
  vectors[count] = graft_linear(graft_in(scope, "norm_out.linear"), time, 2 * width);
  return graft_fold(graft_op_concat, vectors, count + 1);
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftQwenTransformer *self = scope.network;
  GraftGraph *graph = scope.graph;
  GraftTensor *patches = graft_op_patch(in->latents, FALSE);
  gint64 width = (gint64) self->heads * self->head_size, batch = in->shape->batch;
  gint64 tokens = in->shape->text_capacity + graft_tokens(patches);
  GraftMmditSpec spec = {self->heads, self->head_size, EPSILON, .biased = TRUE};

  spec.attention_mask.mask =
    graft_derived(scope, "text_mask", GRAFT_I32, GRAFT_SHAPE(batch, tokens), graft_fill_text_mask);

  GraftTensor *rows = graft_rms_norm(graft_in(scope, "txt_norm"), in->text.rows, EPSILON);
  GraftMmditStream text = {graft_linear(graft_in(scope, "txt_in"), rows, width),
                           .mlp_name = "txt_mlp"};
  GraftMmditStream image = {graft_linear(graft_in(scope, "img_in"), patches, width),
                            .mlp_name = "img_mlp"};

  text.angles = graft_derived_angles(scope, "text_positions", batch, graft_tokens(text.x),
                                     self->rotary, fill_text_positions);
  image.angles = graft_derived_angles(scope, "image_positions", batch, graft_tokens(patches),
                                      self->rotary, fill_image_positions);
  for (int i = 0; i < self->blocks; i++) {
    graft_graph_begin_block(graph);
    image.attention = graft_adaln_chunk(in->modulations, width, 4 * i);
    image.mlp = graft_adaln_chunk(in->modulations, width, 4 * i + 1);
    text.attention = graft_adaln_chunk(in->modulations, width, 4 * i + 2);
    text.mlp = graft_adaln_chunk(in->modulations, width, 4 * i + 3);
    graft_mmdit_block(&spec, graft_in(scope, "transformer_blocks.%d", i), &text, &image,
                      graft_mmdit_gelu_mlp);
    graft_graph_end_block(graph);
  }

  GraftTensor *last = graft_op_channels(in->modulations, 12 * width * self->blocks, 2 * width);
  return graft_op_unpatch(graft_mmdit_head(&spec, scope, image.x, last, 4L * self->parent.channels),
                          FALSE);
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "img_in.weight");
  int head_size = graft_infer_dim(m, 0, "transformer_blocks.0.attn.norm_q.weight");

  graft_infer_set_int(m, "attention_head_dim", head_size);
  graft_infer_set_int(m, "num_attention_heads", width / head_size);
  graft_infer_set_dim(m, "in_channels", 1, "img_in.weight");
  graft_infer_set_int(m, "out_channels", graft_infer_dim(m, 0, "proj_out.weight") / 4);
  graft_infer_set_dim(m, "joint_attention_dim", 0, "txt_norm.weight");
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({3072, 60}));
}

static const GraftNetworkFile single_file = {"txt_norm.weight", .infer_config = infer_config};

const GraftNetworkClass graft_qwen_transformer_class = {
  sizeof(GraftQwenTransformer), "diffusion_pytorch_model", .file = &single_file,
  .configure = configure,       .predict = predict,        .embed_modulations = embed_modulations};
