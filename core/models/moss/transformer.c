/* MOSS-Image's transformer: one stream of text and image, with one modulation for all blocks. The
 * text first passes two blocks of its own. */
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int width, heads, hidden_width, blocks, time_channels;
  GraftRotary rotary;
} GraftMossTransformer;

#define AXES 4
#define EPSILON 1e-6F
#define TEXT_BLOCKS 2
#define SKIPPED_BLOCK 22 /* by the negative prompt's pass, as in its makers' pipeline */

static const char *const head_norms[] = {"q_norm", "k_norm"};

static void
configure(gpointer network, GraftConfig *config)
{
  GraftMossTransformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"MOSSImageTransformer\"}");
  self->parent.channels =
    graft_config_int(config, "latent_channels", 128, 1, GRAFT_MAX_LATENT_CHANNELS);
  self->parent.text_width = graft_config_int(config, "text_dim", 4096, 1, 1 << 17);
  self->width = graft_config_int(config, "dim", 3072, 8, 32768);
  self->heads = graft_config_int(config, "num_heads", 24, 1, 256);
  self->hidden_width = graft_config_int(config, "ffn_dim", 8192, 1, 1 << 17);
  self->blocks = graft_config_int(config, "num_layers", 42, 1, 256);
  self->time_channels = graft_config_int(config, "freq_dim", 256, 2, 4096);
  graft_config_require(config, "num_heads", self->width % (2 * AXES * self->heads) == 0);

  int each = self->width / self->heads / AXES;
  self->rotary =
    (GraftRotary){{each, each, each, each}, graft_config_positive(config, "rope_base", 10000)};
}

static void
fill_text_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count / AXES; i++)
    memcpy((float *) values + AXES * i, (float[AXES]){0, (float) i}, sizeof(float[AXES]));
}

/* The image follows the text on axis 1, and is centred on the other two. */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  int rows = conditions->shape.size.height / conditions->grid.patch,
      columns = conditions->shape.size.width / conditions->grid.patch;
  float(*position)[AXES] = values, length = (float) conditions->info[sample].text_length;

  for (int row = 0; row < rows; row++)
    for (int column = 0; column < columns; column++)
      memcpy(position++,
             (float[AXES]){0, length, (float) (2 * row - rows + 1) / 2,
                           (float) (2 * column - columns + 1) / 2},
             sizeof *position);
}

static void
fill_unless_negative(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = conditions->info[sample].is_negative ? 0 : 1;
}

/* Hides the text's padding in @x. */
static GraftMmditSpec
attention_over(GraftScope scope, const char *port, const GraftTensor *x)
{
  const GraftMossTransformer *self = scope.network;
  GraftTensor *mask = graft_derived(
    scope, port, GRAFT_I32, GRAFT_SHAPE(graft_batch(x), graft_tokens(x)), graft_fill_text_mask);

  return (GraftMmditSpec){self->heads,
                          self->width / self->heads,
                          EPSILON,
                          .attention_mask.mask = mask,
                          .rotates_halves = TRUE,
                          .norms = head_norms};
}

static GraftTensor *
gate_by_situ(GraftTensor *gate, GraftTensor *up)
{
  return graft_op_gated(gate, graft_op_activate(up, GRAFT_SOFT_CAP), GRAFT_SITU);
}

static GraftTensor *
text_block(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *angles)
{
  const GraftMossTransformer *self = scope.network;
  GraftTensor *qkv[3], *halves[2];

  graft_graph_begin_block(scope.graph);

  GraftTensor *h = graft_rms_norm(graft_in(scope, "norm1"), x, EPSILON);
  h = graft_linear(graft_in(scope, "qkv"), h, 3L * self->width);
  for (gint64 i = 0; i < 3; i++)
    qkv[i] = graft_op_channels(h, i * self->width, self->width);
  x = graft_linear_onto(graft_in(scope, "proj"), graft_mmdit_attend(spec, scope, qkv, angles), x);

  h = graft_rms_norm(graft_in(scope, "norm2"), x, EPSILON);
  graft_linears(scope, GRAFT_STRINGS("ffn_gate", "ffn_up"), h, self->hidden_width, TRUE, halves);
  x = graft_linear_onto(graft_in(scope, "ffn_down"), gate_by_situ(halves[0], halves[1]), x);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftTensor *
modulated_norm(GraftScope scope, const char *name, GraftTensor *x, GraftAdaLn adaln)
{
  return graft_adaln_modulate(graft_rms_norm(graft_in(scope, "%s", name), x, EPSILON), adaln);
}

/* @adaln has that of attention, and then that of the MLP. */
static GraftTensor *
joint_block(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *angles,
            const GraftAdaLn adaln[2])
{
  const GraftMossTransformer *self = scope.network;
  GraftScope layers = graft_in(scope, "proj");
  gint64 hidden = self->hidden_width;
  GraftTensor *qkv[3], *h;

  graft_graph_begin_block(scope.graph);
  h = modulated_norm(scope, "norm1", x, adaln[0]);
  graft_linears(layers, GRAFT_STRINGS("q", "k", "v"), h, self->width, FALSE, qkv);
  h = graft_mmdit_attend(spec, scope, qkv, angles);
  x = graft_adaln_gate(x, graft_linear_unbiased(graft_in(layers, "o"), h, self->width), adaln[0]);

  h = modulated_norm(scope, "norm2", x, adaln[1]);
  h = graft_linear_unbiased(graft_in(layers, "ffn_up_gate"), h, 2 * hidden);
  h = gate_by_situ(graft_op_channels(h, hidden, hidden), graft_op_channels(h, 0, hidden));
  h = graft_linear_unbiased(graft_in(layers, "ffn_down"), h, self->width);
  x = graft_adaln_gate(x, h, adaln[1]);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftTensor *
embed_time(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftMossTransformer *self = scope.network;
  GraftTensor *x = graft_op_sinusoid(graft_derived_timesteps(scope, shape), self->time_channels);

  x = graft_op_activate(graft_linear(graft_in(scope, "time_embedding.0"), x, self->width),
                        GRAFT_SILU);
  return graft_linear(graft_in(scope, "time_embedding.2"), x, self->width);
}

/* A block whose gates are 0 changes nothing. */
static GraftTensor *
joint_blocks(GraftScope scope, GraftTensor *x, GraftTensor *angles, GraftTensor *time)
{
  const GraftMossTransformer *self = scope.network;
  GraftMmditSpec spec = attention_over(scope, "joint_mask", x);
  GraftTensor *vectors =
    graft_linear(graft_in(scope, "shared_block_modulation"), time, 6L * self->width);
  const GraftAdaLn shared[2] = {graft_adaln_chunk(vectors, self->width, 0),
                                graft_adaln_chunk(vectors, self->width, 1)};

  for (int i = 0; i < self->blocks; i++) {
    GraftAdaLn adaln[2] = {shared[0], shared[1]};

    if (i == SKIPPED_BLOCK) {
      GraftTensor *kept = graft_op_cast(
        graft_derived(scope, "kept", GRAFT_F32, time->shape, fill_unless_negative), time->type);

      for (int k = 0; k < 2; k++)
        adaln[k].gate = graft_op_gated(kept, adaln[k].gate, GRAFT_IDENTITY);
    }
    x = joint_block(&spec, graft_in(scope, "layers.%d", i), x, angles, adaln);
  }
  return x;
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftMossTransformer *self = scope.network;
  gint64 batch = in->shape->batch;
  GraftTensor *time = embed_time(scope, in->shape);
  GraftTensor *text =
    graft_linear(graft_in(scope, "text_embedder.proj"), in->text.rows, self->width);
  GraftTensor *angles = graft_derived_angles(scope, "text_positions", batch, graft_tokens(text),
                                             self->rotary, fill_text_positions);
  GraftMmditSpec spec = attention_over(scope, "text_mask", text);

  for (int i = 0; i < TEXT_BLOCKS; i++)
    text = text_block(&spec, graft_in(scope, "text_embedder.blocks.%d", i), text, angles);

  GraftTensor *image = graft_linear(graft_in(scope, "video_embedder"), in->latents, self->width);
  angles =
    graft_op_join(angles, graft_derived_angles(scope, "image_positions", batch, graft_tokens(image),
                                               self->rotary, fill_image_positions));

  GraftTensor *x = joint_blocks(scope, graft_op_join(text, image), angles, time);
  GraftAdaLn last = graft_adaln_pair(
    graft_linear(graft_in(scope, "video_head_modulation"), time, 2L * self->width));
  x = modulated_norm(scope, "final_norm_video",
                     graft_op_tokens(x, graft_tokens(text), image->shape), last);
  return graft_linear_unbiased(graft_in(scope, "final_linear_video"), x, self->parent.channels);
}

/* ComfyUI's files have q, k and v as one tensor, but it knows a LoRA's by their own names. */
static const GraftKeyRule rules[] = {
  {".proj.q.", .to = ".proj.qkv.", 0, 3},
  {".proj.k.", .to = ".proj.qkv.", 1, 3},
  {".proj.v.", .to = ".proj.qkv.", 2, 3},
  {0},
};

static const GraftKeyMap fused = {.rules = rules};

/* The rotary frequencies follow from the config. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_skip(weights, "^rope\\.bands$");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "video_embedder.weight");

  graft_infer_set_int(m, "dim", width);
  graft_infer_set_int(m, "num_heads", width / graft_infer_dim(m, 0, "layers.0.q_norm.weight"));
  graft_infer_set_dim(m, "latent_channels", 1, "video_embedder.weight");
  graft_infer_set_dim(m, "text_dim", 1, "text_embedder.proj.weight");
  graft_infer_set_dim(m, "ffn_dim", 1, "layers.0.proj.ffn_down.weight");
  graft_infer_set_dim(m, "freq_dim", 1, "time_embedding.0.weight");
  graft_infer_depth(m, "num_layers", "layers.", width, GRAFT_DEPTHS({3072, 42}));
}

static const GraftNetworkFile single_file = {
  "layers.0.proj.q.weight", {&fused}, infer_config, rename_keys};

const GraftNetworkClass graft_moss_transformer_class = {
  sizeof(GraftMossTransformer), "diffusion_pytorch_model", rename_keys, &single_file,
  .configure = configure,       .predict = predict};
