/* Turns a sample's images and caption into the inputs that its family declares, and latents back
 * into an image. */
#pragma once

#include "runtime/pipeline.h"

/* One run of an encoder. Its result is
 *
 *   for a text                     the pooled vector, and then @length rows
 *   for the target or a reference  the posterior [[frames], rows, columns, 2 × channels], which has
 *                                  normalised means and then deviations
 *   for the first frame            one sample of the input itself */
typedef struct {
  const GraftInput *input;
  int reference;  /* which of them the VAE reads */
  int length;     /* of a text */
  GraftSize size; /* of the target, or of that reference */
  GraftWork work;
  gsize count; /* floats in the result */
} GraftEncoding;

/* All that one sample needs. It ends with {0}. */
typedef struct {
  GraftEncoding all[GRAFT_MAX_NAMED_INPUTS + GRAFT_MAX_REFERENCES + 1];
} GraftEncodings;

GraftEncodings graft_list_encodings(const GraftModel *model, const GraftBatchShape *shape,
                                    int text_length);

#define GRAFT_FOR_ENCODINGS(encoding, list) \
  for (const GraftEncoding *(encoding) = (list).all; (encoding)->input != NULL; (encoding)++)

/* The one for a caption of @length. Of @shape it takes only the references. */
GraftEncoding graft_text_encoding(const GraftModel *model, const GraftBatchShape *shape,
                                  int length);

static inline gboolean
graft_encodes_text(const GraftEncoding *encoding)
{
  return encoding->input->encoder == GRAFT_NETWORK_TEXT_ENCODER;
}

static inline gsize
graft_text_count(const GraftModel *model, int rows)
{
  return model->text.pooled_width + (gsize) rows * model->text.width;
}

/* What an encoding reads; the rest may be NULL. Pixels are as graft_pixel_shape() has them, in
 * −1…1. */
typedef struct {
  const GraftTokens *tokens;
  const float *target, *first_frame, *references[GRAFT_MAX_REFERENCES];
} GraftSourceData;

gboolean graft_pipeline_encode(GraftPipeline *pipeline, const GraftEncoding *encoding,
                               const GraftSourceData *sources, float *result,
                               GCancellable *cancellable, GError **error);

gboolean graft_pipeline_encode_image(GraftPipeline *pipeline, const float *pixels, GraftSize size,
                                     float *posterior, GCancellable *cancellable, GError **error);
GraftImage *graft_pipeline_decode_image(GraftPipeline *pipeline, const float *latents,
                                        GraftSize size, GCancellable *cancellable, GError **error);

/* Copies the means of @count latents out of their @posterior. */
void graft_posterior_means(const GraftModel *model, const float *posterior, gsize count,
                           float *means);
