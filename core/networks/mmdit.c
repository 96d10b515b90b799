#include "networks/mmdit.h"

static GraftTensor *
linear(const GraftMmditSpec *spec, GraftScope scope, const char *name, GraftTensor *x, gint64 width)
{
  return (spec->biased ? graft_linear : graft_linear_unbiased)(graft_in(scope, "%s", name), x,
                                                               width);
}

/* What diffusers calls the attention's layers, for each stream. */
typedef struct {
  const char *qkv[4], *norms[2], *out;
} Names;

static const Names text_names = {
  {"add_q_proj", "add_k_proj", "add_v_proj"}, {"norm_added_q", "norm_added_k"}, "to_add_out"};
static const Names image_names = {{"to_q", "to_k", "to_v"}, {"norm_q", "norm_k"}, "to_out.0"};

static void
norm_and_rotate(const GraftMmditSpec *spec, GraftScope scope, const Names *names,
                GraftTensor *qk[2], GraftTensor *angles)
{
  for (int i = 0; i < 2; i++) {
    qk[i] =
      graft_head_norm(graft_in(scope, "%s", (spec->norms != NULL ? spec->norms : names->norms)[i]),
                      qk[i], spec->head_size, spec->epsilon);
    if (angles != NULL)
      qk[i] = graft_op_rotate(qk[i], angles, spec->rotates_halves);
  }
}

GraftTensor *
graft_mmdit_attend(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *qkv[3],
                   GraftTensor *angles)
{
  norm_and_rotate(spec, scope, &image_names, qkv, angles);
  return graft_op_attention(qkv[0], qkv[1], qkv[2], spec->heads, spec->attention_mask);
}

GraftTensor *
graft_mmdit_self_attention(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x,
                           GraftTensor *angles)
{
  GraftTensor *qkv[3];

  graft_linears(scope, image_names.qkv, x, graft_channels(x), spec->biased, qkv);
  return graft_mmdit_attend(spec, scope, qkv, angles);
}

static void
project(const GraftMmditSpec *spec, GraftScope scope, const Names *names,
        const GraftMmditStream *stream, GraftTensor *qkv[3])
{
  GraftTensor *h = graft_adaln(stream->x, stream->attention, spec->epsilon);

  graft_linears(scope, names->qkv, h, graft_channels(h), spec->biased, qkv);
  norm_and_rotate(spec, scope, names, qkv, stream->angles);
}

GraftTensor *
graft_mmdit_gelu_mlp(GraftScope scope, GraftTensor *x)
{
  return graft_feed_forward(scope, x, 4 * graft_channels(x), GRAFT_TANH_GELU, TRUE);
}

void
graft_mmdit_block(const GraftMmditSpec *spec, GraftScope scope, GraftMmditStream *text,
                  GraftMmditStream *image, GraftMlp *mlp)
{
  GraftScope attention = graft_in(scope, "attn");
  GraftTensor *of_text[3], *of_image[3];

  project(spec, attention, &image_names, image, of_image);
  project(spec, attention, &text_names, text, of_text);

  GraftTensor *q = graft_op_join(of_text[0], of_image[0]);
  GraftTensor *k = graft_op_join(of_text[1], of_image[1]);
  GraftTensor *v = graft_op_join(of_text[2], of_image[2]);
  GraftTensor *both = graft_op_attention(q, k, v, spec->heads, spec->attention_mask);

  for (int i = 0; i < 2; i++) {
    GraftMmditStream *stream = i == 0 ? image : text;
    GraftTensor *x = stream->x,
                *h = graft_op_tokens(both, i == 0 ? graft_tokens(text->x) : 0, x->shape);

    h = linear(spec, attention, (i == 0 ? image_names : text_names).out, h, graft_channels(x));
    x = graft_adaln_gate(x, h, stream->attention);
    h = mlp(graft_in(scope, "%s", stream->mlp_name), graft_adaln(x, stream->mlp, spec->epsilon));
    stream->x = graft_adaln_gate(x, h, stream->mlp);
  }
}

GraftTensor *
graft_mmdit_merge(GraftTensor *text, GraftTensor *image, gint64 predicted)
{
  gint64 batch = graft_batch(image), given = graft_tokens(image) - predicted,
         width = graft_channels(image);

  if (given > 0) {
    text = graft_op_join(text, graft_op_tokens(image, 0, GRAFT_SHAPE(batch, given, width)));
    image = graft_op_tokens(image, given, GRAFT_SHAPE(batch, predicted, width));
  }
  return graft_op_join(text, image);
}

static void
fill_guidance(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  *(float *) values = 1000 * conditions->guidance;
}

GraftTensor *
graft_mmdit_embed_time(GraftScope scope, const GraftBatchShape *shape, int channels, gint64 width,
                       gboolean biased, gboolean with_guidance)
{
  GraftTensor *time = graft_op_sinusoid(graft_derived_timesteps(scope, shape), channels);

  time = graft_time_mlp(graft_in(scope, "timestep_embedder"), time, width, biased);
  if (!with_guidance)
    return time;

  GraftTensor *h = graft_op_sinusoid(
    graft_derived(scope, "guidance", GRAFT_F32, GRAFT_SHAPE(shape->batch), fill_guidance),
    channels);
  return graft_op_add(time, graft_time_mlp(graft_in(scope, "guidance_embedder"), h, width, biased));
}

GraftTensor *
graft_mmdit_patches(const GraftDenoiserInputs *in)
{
  const GraftBatchShape *shape = in->shape;
  GraftTensor *references = graft_denoiser_input(in, "references"), *all[GRAFT_MAX_REFERENCES + 1];
  gint64 stride = shape->size.height / in->latents->shape.dims[1], first = 0;

  for (int i = 0; i < shape->n_references; i++) {
    gint64 rows = shape->references[i].height / stride,
           columns = shape->references[i].width / stride;
    GraftShape image = GRAFT_SHAPE(shape->batch, rows, columns, graft_channels(references));

    all[i] = graft_op_patch(graft_op_tokens(references, first, image), FALSE);
    first += rows * columns;
  }

  GraftTensor *noisy = graft_op_patch(in->latents, FALSE);
  return shape->n_references > 0
           ? graft_op_join(graft_fold(graft_op_join, all, shape->n_references), noisy)
           : noisy;
}

/* Unlike in the blocks, the scale comes first. */
GraftTensor *
graft_mmdit_head(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *vectors,
                 gint64 channels)
{
  gint64 width = graft_channels(x);
  GraftTensor *scale = graft_op_channels(vectors, 0, width),
              *shift = graft_op_channels(vectors, width, width);

  return linear(spec, scope, "proj_out",
                graft_adaln(x, (GraftAdaLn){shift, .scale = scale}, spec->epsilon), channels);
}

int
graft_mmdit_channels(GraftConfig *config, const char *twin, int absent)
{
  int channels = graft_config_int(config, "in_channels", absent, 1, GRAFT_MAX_LATENT_CHANNELS);

  graft_config_int(config, twin, channels, channels, channels);
  return channels;
}

int
graft_mmdit_mlp_width(GraftConfig *config, int width, double absent)
{
  return (int) (width * MIN(graft_config_positive(config, "mlp_ratio", absent), 64));
}

void
graft_mmdit_infer_heads(GraftConfigInference inference, const char *attention, int width)
{
  int head_size = graft_infer_dim(inference, 0, "%s.norm_q.weight", attention);

  graft_infer_set_int(inference, "attention_head_dim", head_size);
  graft_infer_set_int(inference, "num_attention_heads", width / head_size);
}

void
graft_rotary_configure(GraftRotary *rotary, GraftConfig *config, const char *key, int axes,
                       int head_size)
{
  graft_config_require(config, key, graft_config_length(config, key, GRAFT_MAX_AXES) == axes);
  for (int axis = 0; axis < axes; axis++) {
    rotary->channels[axis] = graft_config_int_at(config, key, axis, 2, 1024);
    graft_config_require(config, key, rotary->channels[axis] % 2 == 0);
    head_size -= rotary->channels[axis];
  }
  graft_config_require(config, key, head_size == 0);
}
