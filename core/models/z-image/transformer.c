/* Z-Image's transformer: the image and the caption are refined apart, then share one stream. */
#include "models/model.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int width, heads;
  int refiners, blocks;
  float epsilon;
  GraftRotary rotary;
} GraftZTransformer;

#define AXES 3
#define TIME_WIDTH 256

/* Image and caption are each padded to a multiple of this with a learned token, which is
 * attended like any other. Only what lies beyond is hidden. */
#define SEQUENCE_MULTIPLE 32

static void
configure(gpointer network, GraftConfig *config)
{
  GraftZTransformer *self = network;

  graft_config_expect(config,
                      "{\"_class_name\": \"ZImageTransformer2DModel\", \"all_patch_size\": [2],"
                      " \"all_f_patch_size\": [1], \"qk_norm\": true, \"t_scale\": 1000,"
                      " \"siglip_feat_dim\": null}");
  self->parent.channels = graft_config_int(config, "in_channels", 16, 1, GRAFT_MAX_LATENT_CHANNELS);
  self->parent.text_width = graft_config_int(config, "cap_feat_dim", 2560, 1, 1 << 17);
  self->width = graft_config_int(config, "dim", 3840, 1, 32768);
  self->heads = graft_config_int(config, "n_heads", 30, 1, 256);
  self->refiners = graft_config_int(config, "n_refiner_layers", 2, 0, 256);
  self->blocks = graft_config_int(config, "n_layers", 30, 0, 256);
  self->epsilon = (float) graft_config_positive(config, "norm_eps", 1e-5);
  self->rotary.base = graft_config_positive(config, "rope_theta", 256);
  graft_rotary_configure(&self->rotary, config, "axes_dims", AXES, self->width / self->heads);
}

static gint64
padded_length(const GraftConditions *conditions, int sample)
{
  return graft_round_up(conditions->info[sample].text_length, SEQUENCE_MULTIPLE);
}

/* The caption is at (1 + index, 0, 0). */
static void
fill_caption_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count / AXES; i++)
    memcpy((float *) values + i * AXES, (float[AXES]){1 + i}, AXES * sizeof(float));
}

/* The image follows it, at (1 + its length, row, column), and the image's padding is at 0. */
static void
fill_image_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  graft_put_image_positions(
    memset(values, 0, count * sizeof(float)), conditions, conditions->shape.size,
    (GraftImagePositions){AXES, 1, .origin = {1 + padded_length(conditions, sample)}});
}

/* Rows of a table that has the tokens of every sample, and then the padding. */
static void
choose_rows(gint32 *rows, gint64 count, const GraftBatchShape *shape, int sample, gint64 each,
            gint64 length)
{
  for (gint64 i = 0; i < count; i++)
    rows[i] = i < length ? sample * each + i : shape->batch * each;
}

static void
fill_caption_rows(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  choose_rows(values, count, &conditions->shape, sample, count,
              conditions->info[sample].text_length);
}

static void
fill_image_rows(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  GraftSize size = conditions->shape.size;
  int side = conditions->grid.patch;
  gint64 patches = (gint64) (size.width / side) * (size.height / side);
  choose_rows(values, count, &conditions->shape, sample, patches, patches);
}

/* The caption comes last, whether alone or after the image. */
static void
fill_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] =
      i < count - conditions->shape.text_capacity + padded_length(conditions, sample);
}

/* Its time runs from noise to data. */
static void
fill_time(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  *(float *) values = (1000 - conditions->info[sample].timestep) / 1000 * 1000;
}

typedef struct {
  GraftTensor *x, *angles;
  GraftTensor *mask; /* or NULL */
} Sequence;

static GraftTensor *
attend(const GraftZTransformer *self, GraftScope scope, GraftTensor *h, const Sequence *sequence)
{
  GraftMmditSpec spec = {self->heads, self->width / self->heads, 1e-5F,
                         .attention_mask.mask = sequence->mask};

  h = graft_mmdit_self_attention(&spec, scope, h, sequence->angles);
  return graft_linear_unbiased(graft_in(scope, "to_out.0"), h, self->width);
}

/* Each half has a norm before and after it. With a @time, it also has a scale and a gate. */
static void
block(const GraftZTransformer *self, GraftScope scope, Sequence *sequence, GraftTensor *time)
{
  gint64 width = self->width;

  graft_graph_begin_block(scope.graph);

  GraftTensor *vectors =
    time != NULL ? graft_linear(graft_in(scope, "adaLN_modulation.0"), time, 4 * width) : NULL;
  for (gint64 half = 0; half < 2; half++) {
    const char *name = half == 0 ? "attention" : "ffn";
    GraftTensor *x = sequence->x,
                *h = graft_rms_norm(graft_in(scope, "%s_norm1", name), x, self->epsilon);

    if (time != NULL)
      h = graft_op_modulate(
        h, (GraftModulation){1, .scale = graft_op_channels(vectors, 2 * half * width, width)});
    h = half == 0 ? attend(self, graft_in(scope, "attention"), h, sequence)
                  : graft_swiglu(graft_in(scope, "feed_forward"), GRAFT_STRINGS("w1", "w3", "w2"),
                                 h, (gint64) (self->width / 3.0 * 8));
    h = graft_rms_norm(graft_in(scope, "%s_norm2", name), h, self->epsilon);
    if (time == NULL) {
      sequence->x = graft_op_add(x, h);
    } else {
      GraftTensor *gate =
        graft_op_activate(graft_op_channels(vectors, (2 * half + 1) * width, width), GRAFT_TANH);
      sequence->x = graft_op_modulate(h, (GraftModulation){0, gate, .addend = x});
    }
  }
  graft_graph_end_block(scope.graph);
}

/* @name starts those of the padding token and of the inputs. */
static Sequence
start_sequence(const GraftZTransformer *self, GraftScope scope, const char *name, GraftTensor *x,
               GraftFill *rows, GraftFill *positions)
{
  gint64 batch = graft_batch(x), tokens = graft_round_up(graft_tokens(x), SEQUENCE_MULTIPLE);
  GraftTensor *padding =
    graft_weight(graft_in(scope, "%s_pad_token", name), GRAFT_SHAPE(1, self->width));
  GraftTensor *ids = graft_derived(scope, graft_in(scope, "%s_rows", name).path, GRAFT_I32,
                                   GRAFT_SHAPE(batch, tokens), rows);
  GraftTensor *angles = graft_derived_angles(scope, graft_in(scope, "%s_positions", name).path,
                                             batch, tokens, self->rotary, positions);

  x = graft_op_embed(ids, graft_op_stack(x, padding), NULL);
  return (Sequence){x, .angles = angles};
}

static GraftTensor *
embed_time(const GraftZTransformer *self, GraftScope scope, const GraftBatchShape *shape)
{
  GraftTensor *h = graft_derived(scope, "time", GRAFT_F32, GRAFT_SHAPE(shape->batch), fill_time);

  h = graft_linear(graft_in(scope, "0"), graft_op_sinusoid(h, TIME_WIDTH), 1024);
  return graft_linear(graft_in(scope, "2"), graft_op_activate(h, GRAFT_SILU),
                      MIN(self->width, TIME_WIDTH));
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftZTransformer *self = scope.network;
  GraftScope head = graft_in(scope, "all_final_layer.2-1");
  GraftTensor *time = embed_time(self, graft_in(scope, "t_embedder.mlp"), in->shape);
  GraftTensor *x = graft_linear(graft_in(scope, "all_x_embedder.2-1"),
                                graft_op_patch(in->latents, TRUE), self->width);
  GraftShape patches = x->shape;
  gint64 batch = in->shape->batch;

  Sequence image = start_sequence(self, scope, "x", x, fill_image_rows, fill_image_positions);
  for (int i = 0; i < self->refiners; i++)
    block(self, graft_in(scope, "noise_refiner.%d", i), &image, time);

  x = graft_rms_norm(graft_in(scope, "cap_embedder.0"), in->text.rows, self->epsilon);
  x = graft_linear(graft_in(scope, "cap_embedder.1"), x, self->width);

  Sequence caption =
    start_sequence(self, scope, "cap", x, fill_caption_rows, fill_caption_positions);
  caption.mask =
    graft_derived(scope, "cap_mask", GRAFT_I32, GRAFT_SHAPE(batch, graft_tokens(x)), fill_mask);
  for (int i = 0; i < self->refiners; i++)
    block(self, graft_in(scope, "context_refiner.%d", i), &caption, NULL);

  x = graft_op_join(image.x, caption.x);

  Sequence both = {x, .angles = graft_op_join(image.angles, caption.angles)};
  both.mask =
    graft_derived(scope, "joint_mask", GRAFT_I32, GRAFT_SHAPE(batch, graft_tokens(x)), fill_mask);
  for (int i = 0; i < self->blocks; i++)
    block(self, graft_in(scope, "layers.%d", i), &both, time);

  GraftTensor *scale = graft_linear(graft_in(head, "adaLN_modulation.1"),
                                    graft_op_activate(time, GRAFT_SILU), self->width);
  x = graft_op_layer_norm(graft_op_tokens(both.x, 0, patches), NULL, NULL, 1e-6F);
  x = graft_linear(graft_in(head, "linear"),
                   graft_op_modulate(x, (GraftModulation){1, .scale = scale}),
                   4L * self->parent.channels);

  /* It points from the noise to the data. */
  return graft_op_modulate(graft_op_unpatch(x, TRUE), (GraftModulation){.offset = -1});
}

/* Single files have ComfyUI's keys. */
static const GraftKeyRule rules[] = {
  {"^all_x_embedder.2-1.", .to = "^x_embedder."},
  {"^all_final_layer.2-1.", .to = "^final_layer."},
  {".attention.to_q.", .to = ".attention.qkv.", 0, 3},
  {".attention.to_k.", .to = ".attention.qkv.", 1, 3},
  {".attention.to_v.", .to = ".attention.qkv.", 2, 3},
  {".attention.to_out.0.", .to = ".attention.out."},
  {".attention.norm_q.", .to = ".attention.q_norm."},
  {".attention.norm_k.", .to = ".attention.k_norm."},
  {0},
};

static const GraftKeyMap native = {.rules = rules};

/* Some files keep a norm of an earlier model, which nothing uses. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_skip(weights, "^norm_final\\.weight$");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "all_x_embedder.2-1.weight");

  graft_infer_set_int(m, "dim", width);
  graft_infer_set_int(m, "in_channels", graft_infer_dim(m, 1, "all_x_embedder.2-1.weight") / 4);
  graft_infer_set_dim(m, "cap_feat_dim", 1, "cap_embedder.1.weight");
  graft_infer_set_int(m, "n_heads",
                      width / graft_infer_dim(m, 0, "layers.0.attention.norm_q.weight"));
  graft_infer_depth(m, "n_layers", "layers.", width, GRAFT_DEPTHS({3840, 30}));
  graft_infer_depth(m, "n_refiner_layers", "noise_refiner.", width, GRAFT_DEPTHS({3840, 2}));
}

static const GraftNetworkFile single_file = {
  "all_x_embedder.2-1.weight", {&native}, infer_config, rename_keys};

const GraftNetworkClass graft_z_transformer_class = {
  sizeof(GraftZTransformer), "diffusion_pytorch_model", .file = &single_file,
  .lora_keys = &native,      .configure = configure,    .predict = predict};
