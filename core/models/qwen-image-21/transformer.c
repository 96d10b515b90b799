/* The transformer of Qwen-Image 2.1. In its one stream the references lie within the text, and the
 * image comes last. Attention is block-causal: a token sees all before it, and all of its own
 * image. Here the references follow the text, and positions and the mask put them in their places.
 */
#include "models/model.h"
#include "networks/llm.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int heads, head_size, width, hidden_width, blocks;
  float epsilon;
  GraftRotary rotary;
} GraftQwen21Transformer;

#define AXES 3

static void
configure(gpointer network, GraftConfig *config)
{
  GraftQwen21Transformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"QwenImage21Transformer2DModel\","
                              " \"patch_size\": 1, \"causal_condition\": true}");
  self->parent.channels = graft_mmdit_channels(config, "out_channels", 64);
  self->parent.text_width = graft_config_int(config, "context_in_dim", 4096, 1, 1 << 17);
  self->heads = graft_config_int(config, "num_attention_heads", 32, 1, 256);
  self->head_size = graft_config_int(config, "attention_head_dim", 128, 2, 1024);
  self->width = self->heads * self->head_size;
  self->hidden_width = self->width * graft_config_int(config, "mlp_ratio", 3, 1, 64);
  self->blocks = graft_config_int(config, "num_layers", 32, 1, 256);
  self->epsilon = (float) graft_config_positive(config, "eps", 1e-6);
  self->rotary.base = 10000;
  graft_rotary_configure(&self->rotary, config, "axes_dims_rope", AXES, self->head_size);
}

/* Image @index is a reference, or after those the one that is predicted. */
static GraftSize
size_of(const GraftConditions *conditions, int index)
{
  const GraftBatchShape *shape = &conditions->shape;
  return index < shape->n_references ? shape->references[index] : shape->size;
}

static int
count_tokens(const GraftConditions *conditions, GraftSize size)
{
  return (size.width / conditions->grid.patch) * (size.height / conditions->grid.patch);
}

/* The rows of the text that come before image @index. */
static int
rows_before(const GraftConditions *conditions, int sample, int index)
{
  return index < conditions->shape.n_references
           ? graft_llm_row_after_image((GraftLlm *) conditions->model->text_encoder, index)
           : conditions->info[sample].text_length;
}

/* One counter runs through all. Text has it on every axis. An image has it on the first, and then
 * moves it on by its longer side. */
static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  float(*text)[AXES] = memset(values, 0, count * sizeof(float));
  float *images = text[conditions->shape.text_capacity];

  for (int index = 0, row = 0, counter = 0; index <= conditions->shape.n_references; index++) {
    GraftSize size = size_of(conditions, index);

    for (int end = rows_before(conditions, sample, index); row < end; row++, counter++)
      memcpy(text[row], (float[AXES]){counter, counter, counter}, sizeof *text);
    images = graft_put_image_positions(images, conditions, size,
                                       (GraftImagePositions){AXES, 1, {counter}, TRUE});
    counter += MAX(size.width, size.height) / conditions->grid.patch;
  }
}

/* Each query sees the first rows of the text, and the first tokens of the images. */
static void
fill_ranges(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  gint32(*ranges)[4] = values;
  int capacity = conditions->shape.text_capacity, row = 0, end = capacity;

  for (int index = 0; index <= conditions->shape.n_references; index++) {
    int rows = rows_before(conditions, sample, index), first = end;

    for (; row < rows; row++)
      memcpy(ranges[row], (gint32[]){0, row + 1, capacity, first}, sizeof *ranges);
    end += count_tokens(conditions, size_of(conditions, index));
    for (int token = first; token < end; token++)
      memcpy(ranges[token], (gint32[]){0, rows, capacity, end}, sizeof *ranges);
  }
  for (; row < capacity; row++)
    memcpy(ranges[row], (gint32[]){0, 1, capacity, capacity}, sizeof *ranges);
}

/* The blocks' four vectors for timestep 0, which the text and the references take, and for the
 * image's timestep; and then the head's scale. */
static GraftTensor *
embed_modulations(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftQwen21Transformer *self = scope.network;
  gint64 width = self->width, batch = shape->batch;
  GraftTensor *times =
    graft_op_sinusoid(graft_derived_clean_and_noisy_timesteps(scope, batch), 256);

  times = graft_time_mlp(graft_in(scope, "time_text_embed.timestep_embedder"), times, width, FALSE);
  times = graft_op_activate(times, GRAFT_SILU);

  GraftTensor *vectors = graft_linear_unbiased(graft_in(scope, "modulation.1"), times, 4 * width);
  GraftTensor *time =
    graft_op_channels(graft_op_reshape(times, GRAFT_SHAPE(batch, 2 * width)), width, width);

  vectors = graft_op_reshape(vectors, GRAFT_SHAPE(batch, 8 * width));
  return graft_op_concat(vectors,
                         graft_linear_unbiased(graft_in(scope, "norm_out.linear"), time, width));
}

/* The @index-th scale and gate. There are no shifts. */
static GraftAdaLn
modulation(GraftTensor *vectors, gint64 width, gint64 index)
{
  GraftTensor *scale = graft_op_channels(vectors, 2 * index * width, width);
  GraftTensor *gate = graft_op_channels(vectors, (2 * index + 1) * width, width);

  return (GraftAdaLn){.scale = scale, .gate = graft_op_activate(gate, GRAFT_TANH)};
}

static GraftTensor *
embed_text(GraftScope scope, GraftTensor *x)
{
  const GraftQwen21Transformer *self = scope.network;

  x =
    graft_zero_centred_rms_norm(graft_in(scope, "text_norm"), x, graft_channels(x), self->epsilon);
  x = graft_linear_unbiased(graft_in(scope, "in_layer"), x, self->width);
  return graft_linear_unbiased(graft_in(scope, "out_layer"), graft_op_activate(x, GRAFT_TANH_GELU),
                               self->width);
}

static GraftTensor *
block(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *angles,
      const GraftAdaLn adaln[2])
{
  const GraftQwen21Transformer *self = scope.network;

  graft_graph_begin_block(scope.graph);

  GraftTensor *h = graft_adaln(x, adaln[0], self->epsilon);
  h = graft_mmdit_self_attention(spec, graft_in(scope, "attn"), h, angles);
  h = graft_linear_unbiased(graft_in(scope, "attn.to_out.0"), h, self->width);
  x = graft_adaln_gate(x, h, adaln[0]);
  h = graft_swiglu(graft_in(scope, "img_mlp"), GRAFT_STRINGS("gate_layer", "proj", "out"),
                   graft_adaln(x, adaln[1], self->epsilon), self->hidden_width);
  x = graft_adaln_gate(x, h, adaln[1]);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftQwen21Transformer *self = scope.network;
  gint64 width = self->width, batch = in->shape->batch;
  GraftTensor *references = graft_denoiser_input(in, "references");
  GraftTensor *x = references != NULL ? graft_op_join(references, in->latents) : in->latents;
  GraftTensor *text = embed_text(graft_in(scope, "txt_in"), in->text.rows);

  x = graft_op_join(text, graft_linear_unbiased(graft_in(scope, "img_in"), x, width));

  gint64 tokens = graft_tokens(x), given = tokens - graft_tokens(in->latents);
  GraftTensor *angles =
    graft_derived_angles(scope, "joint_positions", batch, tokens, self->rotary, fill_positions);
  GraftMmditSpec spec = {self->heads, self->head_size, .epsilon = self->epsilon};
  GraftAdaLn clean[2], noisy[2];

  spec.attention_mask.ranges =
    graft_derived(scope, "ranges", GRAFT_I32, GRAFT_SHAPE(batch, tokens, 2, 2), fill_ranges);
  spec.attention_mask.hidden = (float) (given * (tokens - given)) / (float) (tokens * tokens);
  for (int i = 0; i < 2; i++) {
    clean[i] = modulation(in->modulations, width, i);
    noisy[i] = modulation(in->modulations, width, 2 + i);
    noisy[i].prefix = &clean[i];
    noisy[i].prefix_tokens = given;
  }
  for (int i = 0; i < self->blocks; i++)
    x = block(&spec, graft_in(scope, "transformer_blocks.%d", i), x, angles, noisy);

  GraftAdaLn last = {.scale = graft_op_channels(in->modulations, 8 * width, width)};
  x = graft_op_tokens(x, given, graft_shape_with_channels(in->latents->shape, width));
  return graft_linear_unbiased(graft_in(scope, "proj_out"), graft_adaln(x, last, self->epsilon),
                               self->parent.channels);
}

/* Single files have the keys of diffusers, but one layer for two of the MLP. */
static const GraftKeyRule rules[] = {
  {".img_mlp.gate_layer.", .to = ".img_mlp.gate_up.", 0, 2},
  {".img_mlp.proj.", .to = ".img_mlp.gate_up.", 1, 2},
  {0},
};

static const GraftKeyMap native = {.rules = rules};

#define GATE "transformer_blocks.0.img_mlp.gate_layer.weight"

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, "img_in.weight");

  graft_infer_set_dim(m, "in_channels", 1, "img_in.weight");
  graft_infer_set_dim(m, "context_in_dim", 1, "txt_in.in_layer.weight");
  graft_mmdit_infer_heads(m, "transformer_blocks.0.attn", width);
  graft_infer_set_int(m, "mlp_ratio", graft_infer_dim(m, 0, GATE) / width);
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({4096, 32}));
}

static const GraftNetworkFile single_file = {GATE, {&native}, .infer_config = infer_config};

const GraftNetworkClass graft_qwen21_transformer_class = {sizeof(GraftQwen21Transformer),
                                                          "diffusion_pytorch_model",
                                                          .file = &single_file,
                                                          .lora_keys = &native,
                                                          .configure = configure,
                                                          .predict = predict,
                                                          .embed_modulations = embed_modulations};
