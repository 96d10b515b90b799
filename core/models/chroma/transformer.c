/* Chroma's transformer has FLUX.1's blocks. One small MLP, the approximator, makes each of their
 * modulation vectors from the timestep and the vector's index. */
#include "models/flux1/transformer.h"

#include "networks/bfl-keys.h"

#include <float.h>
#include <math.h>

typedef struct {
  GraftFlux1Transformer blocks;
  int channels, hidden_width, layers; /* of the approximator */
} GraftChromaTransformer;

static void
configure(gpointer network, GraftConfig *config)
{
  GraftChromaTransformer *self = network;

  graft_config_expect(config, "{\"_class_name\": \"ChromaTransformer2DModel\"}");
  graft_flux1_configure_blocks(&self->blocks, config);
  self->channels = graft_config_int(config, "approximator_num_channels", 64, 8, 1024);
  self->hidden_width = graft_config_int(config, "approximator_hidden_dim", 5120, 1, 1 << 16);
  self->layers = graft_config_int(config, "approximator_layers", 5, 1, 64);
  graft_config_require(config, "approximator_num_channels", self->channels % 8 == 0);
}

/* The angles reach 343,000, where a GPU's exponential would change them in the second decimal. So
 * the host computes them, in the steps that PyTorch takes. */
static float *
put_sinusoid(float *to, float value, int channels)
{
  for (int i = 0, half = channels / 2; i < half; i++) {
    float angle = value * expf((float) -log(10000) * (float) i / (float) half);

    to[i] = cosf(angle);
    to[half + i] = sinf(angle);
  }
  return to + channels;
}

/* For each vector: the timestep, a guidance of 0, and its index. */
static void
fill_inputs(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  int channels = ((const GraftChromaTransformer *) conditions->network)->channels;

  for (gint64 index = 0; index < count / channels; index++) {
    values = put_sinusoid(values, conditions->info[sample].timestep, channels / 4);
    values = put_sinusoid(values, 0, channels / 4);
    values = put_sinusoid(values, 1000 * (float) index, channels / 2);
  }
}

static GraftTensor *
embed_modulations(GraftScope root, const GraftBatchShape *shape)
{
  const GraftChromaTransformer *self = root.network;
  GraftScope scope = graft_in(root, "distilled_guidance_layer");
  gint64 count = 3L * self->blocks.single_blocks + 12L * self->blocks.double_blocks + 2;
  GraftTensor *x = graft_derived(scope, "vector_indices", GRAFT_F32,
                                 GRAFT_SHAPE(shape->batch, count, self->channels), fill_inputs);

  x = graft_linear(graft_in(scope, "in_proj"), graft_op_cast(x, scope.graph->precision),
                   self->hidden_width);
  for (int i = 0; i < self->layers; i++) {
    GraftTensor *h = graft_rms_norm(graft_in(scope, "norms.%d", i), x, FLT_EPSILON);
    x =
      graft_op_add(x, graft_time_mlp(graft_in(scope, "layers.%d", i), h, self->hidden_width, TRUE));
  }
  x = graft_linear(graft_in(scope, "out_proj"), x, self->blocks.width);
  return graft_op_reshape(x, GRAFT_SHAPE(shape->batch, count * self->blocks.width));
}

/* The head's two are a shift and a scale, where FLUX.1 has the scale first. */
static GraftTensor *
take_vectors(GraftScope scope, GraftTensor *all, int first, int count)
{
  gint64 width = ((const GraftFlux1Transformer *) scope.network)->width;

  if (count != 2)
    return graft_op_channels(all, first * width, count * width);

  GraftTensor *scale = graft_op_channels(all, (first + 1) * width, width);
  return graft_op_concat(scale, graft_op_channels(all, first * width, width));
}

static GraftTensor *
predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  GraftShape keys =
    GRAFT_SHAPE(in->shape->batch, in->shape->text_capacity + graft_tokens(in->latents) / 4);

  return graft_flux1_forward(
    scope, in, take_vectors, in->modulations,
    graft_derived(scope, "text_mask", GRAFT_I32, keys, graft_fill_text_mask));
}

#define APPROXIMATOR "distilled_guidance_layer."

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 0, APPROXIMATOR "in_proj.weight");

  graft_flux1_infer_blocks(m);
  graft_infer_set_int(m, "approximator_hidden_dim", width);
  graft_infer_set_dim(m, "approximator_num_channels", 1, APPROXIMATOR "in_proj.weight");
  graft_infer_depth(m, "approximator_layers", APPROXIMATOR "layers.", width,
                    GRAFT_DEPTHS({5120, 5}));
}

static const GraftNetworkFile single_file = {APPROXIMATOR "layers.0.linear_1.weight",
                                             {&graft_flux1_key_map},
                                             infer_config,
                                             graft_bfl_rename_keys};

const GraftNetworkClass graft_chroma_transformer_class = {
  sizeof(GraftChromaTransformer),        "diffusion_pytorch_model", .file = &single_file,
  .lora_keys = &graft_flux1_key_map,     .configure = configure,    .predict = predict,
  .embed_modulations = embed_modulations};
