/* Qwen-Image's transformer: double-stream blocks only, each with its own modulation. */
#include "models/qwen-image/transformer.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int heads, head_size, blocks;
  gboolean has_clean_references; /* they are modulated for timestep 0 */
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
                      " \"guidance_embeds\": false,"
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
  self->has_clean_references = graft_config_flag(config, "zero_cond_t", FALSE);
  self->rotary.base = 10000;
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

/* Reference n, from 1, is centred on (n, 0, 0). The image comes last, with n = 0. */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;

  for (int i = 0; i < shape->n_references; i++)
    values = graft_put_image_positions(values, conditions, shape->references[i],
                                       (GraftImagePositions){AXES, 1, {i + 1}, TRUE});
  graft_put_image_positions(values, conditions, shape->size,
                            (GraftImagePositions){AXES, 1, {0}, TRUE});
}

/* The text runs along the diagonal from the furthest edge of an image. */
static void
fill_text_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftBatchShape *shape = &conditions->shape;
  int side = MAX(shape->size.height, shape->size.width);

  for (int i = 0; i < shape->n_references; i++)
    side = MAX(side, MAX(shape->references[i].height, shape->references[i].width));

  int edge = side / conditions->grid.patch / 2;
  float(*position)[AXES] = values;

  for (int i = edge; i < edge + shape->text_capacity; i++)
    memcpy(position++, (float[AXES]){i, i, i}, sizeof *position);
}

/* For each block, any six vectors of the references, the image's six and the text's; then the
 * head's two. */
static GraftTensor *
embed_modulations(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftQwenTransformer *self = scope.network;
  gint64 width = (gint64) self->heads * self->head_size, batch = shape->batch;
  int count = 2 * self->blocks;
  g_autofree GraftTensor **vectors = g_new(GraftTensor *, count + 1);
  GraftTensor *times = self->has_clean_references
                         ? graft_derived_clean_and_noisy_timesteps(scope, batch)
                         : graft_derived_timesteps(scope, shape);

  times = graft_time_mlp(graft_in(scope, "time_text_embed.timestep_embedder"),
                         graft_op_sinusoid(times, 256), width, TRUE);
  times = graft_op_activate(times, GRAFT_SILU);

  GraftTensor *time = times;
  if (self->has_clean_references)
    time = graft_op_channels(graft_op_reshape(times, GRAFT_SHAPE(batch, 2 * width)), width, width);
  for (int i = 0; i < count; i++) {
    vectors[i] = graft_linear(
      graft_in(scope, "transformer_blocks.%d.%s_mod.1", i / 2, i % 2 == 0 ? "img" : "txt"),
      i % 2 == 0 ? times : time, 6 * width);
    if (graft_batch(vectors[i]) > batch)
      vectors[i] = graft_op_reshape(vectors[i], GRAFT_SHAPE(batch, 12 * width));
  }
  vectors[count] = graft_linear(graft_in(scope, "norm_out.linear"), time, 2 * width);
  return graft_fold(graft_op_concat, vectors, count + 1);
}

/* Takes the next two of the modulations' threes. */
static void
take_modulations(GraftMmditStream *stream, GraftTensor *modulations, gint64 width, int *next)
{
  stream->attention = graft_adaln_chunk(modulations, width, (*next)++);
  stream->mlp = graft_adaln_chunk(modulations, width, (*next)++);
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftQwenTransformer *self = scope.network;
  GraftGraph *graph = scope.graph;
  GraftTensor *patches = graft_mmdit_patches(in);
  gint64 width = (gint64) self->heads * self->head_size, batch = in->shape->batch;
  gint64 tokens = in->shape->text_capacity + graft_tokens(patches);
  GraftShape predicted =
    GRAFT_SHAPE(batch, in->latents->shape.dims[1] / 2, in->latents->shape.dims[2] / 2, width);
  gint64 given = graft_tokens(patches) - graft_tokens(in->latents) / 4;
  GraftMmditSpec spec = {self->heads, self->head_size, EPSILON, .biased = TRUE};
  int next = 0;

  spec.attention_mask.mask =
    graft_derived(scope, "text_mask", GRAFT_I32, GRAFT_SHAPE(batch, tokens), graft_fill_text_mask);

  GraftTensor *rows = graft_rms_norm(graft_in(scope, "txt_norm"), in->text.rows, EPSILON);
  GraftMmditStream text = {graft_linear(graft_in(scope, "txt_in"), rows, width),
                           .mlp_name = "txt_mlp"};
  GraftMmditStream image = {graft_linear(graft_in(scope, "img_in"), patches, width),
                            .mlp_name = "img_mlp"},
                   references = {0};

  text.angles = graft_derived_angles(scope, "text_positions", batch, graft_tokens(text.x),
                                     self->rotary, fill_text_positions);
  image.angles = graft_derived_angles(scope, "image_positions", batch, graft_tokens(patches),
                                      self->rotary, fill_image_positions);
  for (int i = 0; i < self->blocks; i++) {
    graft_graph_begin_block(graph);
    if (self->has_clean_references)
      take_modulations(&references, in->modulations, width, &next);
    take_modulations(&image, in->modulations, width, &next);
    take_modulations(&text, in->modulations, width, &next);
    if (self->has_clean_references) {
      image.attention.prefix = &references.attention;
      image.mlp.prefix = &references.mlp;
      image.attention.prefix_tokens = image.mlp.prefix_tokens = given;
    }
    graft_mmdit_block(&spec, graft_in(scope, "transformer_blocks.%d", i), &text, &image,
                      graft_mmdit_gelu_mlp);
    graft_graph_end_block(graph);
  }

  GraftTensor *last = graft_op_channels(in->modulations, 3 * width * next, 2 * width);
  GraftTensor *x = given > 0 ? graft_op_tokens(image.x, given, predicted) : image.x;
  return graft_op_unpatch(graft_mmdit_head(&spec, scope, x, last, 4L * self->parent.channels),
                          FALSE);
}

/* ComfyUI marks the files of Edit 2511 with an empty tensor. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_skip(weights, "^" GRAFT_QWEN_2511_MARKER "$");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "img_in.weight");

  graft_mmdit_infer_heads(m, "transformer_blocks.0.attn", width);
  graft_infer_set_dim(m, "in_channels", 1, "img_in.weight");
  graft_infer_set_int(m, "out_channels", graft_infer_dim(m, 0, "proj_out.weight") / 4);
  graft_infer_set_dim(m, "joint_attention_dim", 0, "txt_norm.weight");
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({3072, 60}));
}

static const GraftNetworkFile single_file = {"txt_norm.weight", .infer_config = infer_config,
                                             rename_keys};

const GraftNetworkClass graft_qwen_transformer_class = {
  sizeof(GraftQwenTransformer), "diffusion_pytorch_model", .file = &single_file,
  .configure = configure,       .predict = predict,        .embed_modulations = embed_modulations};
