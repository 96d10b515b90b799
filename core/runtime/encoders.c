#include "runtime/encoders.h"

#include <math.h>

GraftEncoding
graft_text_encoding(const GraftModel *model, const GraftBatchShape *shape, int length)
{
  length += graft_model_reference_rows(model, shape);

  GraftEncoding encoding = {
    model->family->inputs, .length = length, .count = graft_text_count(model, length),
    .work = {GRAFT_WORK_ENCODE_TEXT,
             {1, .text_capacity = graft_text_capacity(&model->text, length)}}};

  while (!graft_encodes_text(&encoding))
    encoding.input++;
  if (encoding.input->sources & GRAFT_SOURCE_REFERENCES) {
    encoding.work.shape.n_references = shape->n_references;
    memcpy(encoding.work.shape.references, shape->references, sizeof shape->references);
  }
  return encoding;
}

static GraftEncoding
image_encoding(const GraftModel *model, const GraftInput *input, GraftSize size, int reference)
{
  GraftEncoding encoding = {input, reference, .size = size,
                            .work = graft_image_work(GRAFT_WORK_ENCODE_IMAGE, size),
                            .count = 2 * graft_latent_count(model, size)};

  if (input->encoder == GRAFT_NETWORK_IMAGE_ENCODER)
    encoding.work = (GraftWork){.kind = GRAFT_WORK_EMBED_IMAGE};
  if (input->sources == GRAFT_SOURCE_FIRST_FRAME)
    encoding.count =
      graft_shape_elements(graft_input_shape(model, input, &(GraftBatchShape){1, .size = size}));
  return encoding;
}

GraftEncodings
graft_list_encodings(const GraftModel *model, const GraftBatchShape *shape, int text_length)
{
  GraftEncodings list = {0};
  GraftEncoding *next = list.all;

  GRAFT_FOR_INPUTS (input, model) {
    if (input->encoder == GRAFT_NETWORK_TEXT_ENCODER)
      *next++ = graft_text_encoding(model, shape, text_length);
    else if (input->sources != GRAFT_SOURCE_REFERENCES)
      *next++ = image_encoding(model, input, shape->size, 0);
    else
      for (int i = 0; i < shape->n_references; i++)
        *next++ = image_encoding(model, input, shape->references[i], i);
  }
  return list;
}

static gboolean
encode_text(GraftPipeline *pipeline, const GraftEncoding *encoding, const GraftSourceData *sources,
            float *result, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = pipeline->model;
  GraftConditions conditions = {encoding->work.shape, sources->tokens,
                                .references = sources->references};
  g_autofree float *padded = g_new(float, graft_text_count(model, conditions.shape.text_capacity));
  GraftPort ports[] = {
    {"pooled", .output = padded}, {"text", .output = padded + model->text.pooled_width}, {0}};

  if (!graft_pipeline_run(pipeline, GRAFT_WORK_ENCODE_TEXT, &conditions, ports, cancellable, error))
    return FALSE;
  memcpy(result, padded, encoding->count * sizeof(float));
  return TRUE;
}

gboolean
graft_pipeline_encode_image(GraftPipeline *pipeline, const float *pixels, GraftSize size,
                            float *posterior, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = pipeline->model;
  GraftPort ports[] = {{"pixels", .input = pixels}, {"posterior", .output = posterior}, {0}};
  gsize channels = model->latents.channels, count = 2 * graft_latent_count(model, size);

  if (!graft_pipeline_run(pipeline, GRAFT_WORK_ENCODE_IMAGE, &(GraftConditions){.shape.size = size},
                          ports, cancellable, error))
    return FALSE;
  for (gsize i = 0; i < count; i++) {
    if (i / channels % 2 == 1) /* a log-variance */
      posterior[i] = expf(CLAMP(posterior[i], -30, 20) / 2);
    else
      posterior[i] -= model->latents.mean[i % channels];
    posterior[i] *= model->latents.scale[i % channels];
  }
  return TRUE;
}

void
graft_posterior_means(const GraftModel *model, const float *posterior, gsize count, float *means)
{
  for (gsize at = 0, channels = model->latents.channels; at < count; at += channels)
    memcpy(means + at, posterior + 2 * at, channels * sizeof(float));
}

/* As a clip that is zeros after that frame. */
static gboolean
encode_first_frame(GraftPipeline *pipeline, const GraftEncoding *encoding, const float *pixels,
                   float *means, GCancellable *cancellable, GError **error)
{
  GraftSize size = encoding->size;
  g_autofree float *clip = g_new0(float, 3 * graft_size_pixels(size));
  g_autofree float *posterior = g_new(float, 2 * encoding->count);

  memcpy(clip, pixels, 3 * sizeof(float) * size.width * size.height);
  if (!graft_pipeline_encode_image(pipeline, clip, size, posterior, cancellable, error))
    return FALSE;
  graft_posterior_means(pipeline->model, posterior, encoding->count, means);
  return TRUE;
}

static gboolean
embed_image(GraftPipeline *pipeline, const float *pixels, GraftSize size, float *rows,
            GCancellable *cancellable, GError **error)
{
  const GraftNetwork *encoder = pipeline->model->image_encoder;
  gsize side = pipeline->model->image_embedding.side;
  g_autofree float *square = g_new(float, 3 * side * side);
  GraftPort ports[] = {{"pixels", .input = square}, {"embedding", .output = rows}, {0}};

  encoder->class->preprocess(encoder, pixels, (GraftSize){size.width, size.height, 0}, square);
  return graft_pipeline_run(pipeline, GRAFT_WORK_EMBED_IMAGE, &(GraftConditions){0}, ports,
                            cancellable, error);
}

gboolean
graft_pipeline_encode(GraftPipeline *pipeline, const GraftEncoding *encoding,
                      const GraftSourceData *sources, float *result, GCancellable *cancellable,
                      GError **error)
{
  const GraftInput *input = encoding->input;

  if (graft_encodes_text(encoding))
    return encode_text(pipeline, encoding, sources, result, cancellable, error);
  if (input->encoder == GRAFT_NETWORK_IMAGE_ENCODER)
    return embed_image(pipeline, sources->first_frame, encoding->size, result, cancellable, error);
  if (input->sources == GRAFT_SOURCE_FIRST_FRAME)
    return encode_first_frame(pipeline, encoding, sources->first_frame, result, cancellable, error);
  return graft_pipeline_encode_image(pipeline,
                                     input->sources == GRAFT_SOURCE_TARGET
                                       ? sources->target
                                       : sources->references[encoding->reference],
                                     encoding->size, result, cancellable, error);
}

static gboolean
are_finite(const float *values, gsize count)
{
  for (gsize i = 0; i < count; i++)
    if (!isfinite(values[i]))
      return FALSE;
  return TRUE;
}

GraftImage *
graft_pipeline_decode_image(GraftPipeline *pipeline, const float *latents, GraftSize size,
                            GCancellable *cancellable, GError **error)
{
  const GraftLatentSpec *spec = &pipeline->model->latents;
  gsize count = graft_latent_count(pipeline->model, size);
  g_autofree float *unscaled = g_new(float, count);
  gsize values = graft_pixel_channels(pipeline->model) * graft_size_pixels(size);
  g_autofree float *pixels = g_new(float, values);
  GraftPort ports[] = {{"latents", .input = unscaled}, {"pixels", .output = pixels}, {0}};

  if (!are_finite(latents, count))
    return graft_fail_null(error, _("The denoiser’s output is not finite, so there is no image. "
                                    "Check the model and any LoRA, or set --precision fp32."));
  for (gsize i = 0; i < count; i++)
    unscaled[i] = latents[i] / spec->scale[i % spec->channels] + spec->mean[i % spec->channels];
  if (!graft_pipeline_run(pipeline, GRAFT_WORK_DECODE_IMAGE, &(GraftConditions){.shape.size = size},
                          ports, cancellable, error))
    return NULL;
  if (!are_finite(pixels, values))
    return graft_fail_null(error, _("The VAE’s output is not finite, so there is no image. Check "
                                    "its file, or choose another with --vae."));
  return (spec->has_alpha ? graft_image_from_rgba_floats : graft_image_from_floats)(pixels, size);
}
