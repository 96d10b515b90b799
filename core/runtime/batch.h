/* What the denoiser takes in one pass, in host memory. Every array has a row for each sample. */
#pragma once

#include "runtime/encoders.h"

typedef struct {
  gint64 index;      /* in the run, from 0 */
  gboolean is_class; /* it is of regularisation images, beside another batch with that index */
  GraftConditions conditions;
  GraftSampleInfo *info;
  float *noisy, *text, *pooled, *modulations;
  float *target, *weights;
  float *mask_roots; /* like the target, which is multiplied by them too */
  float *shares;     /* of each sample in the step's loss, times the loss scale */

  /* How those came about, for traces. */
  const char **captions;
  float *mean, *latents, *noise;
  float *pixels; /* [1 + references, batch, …]; NULL unless asked for */

  GArray *ports; /* GraftPort: the arrays that have names, such as the family's further inputs */
  GPtrArray *memory;
} GraftBatch;

/* It has room for any shape that is no larger than @most, which is also its first. */
GraftBatch *graft_batch_new(const GraftModel *model, GraftBatchShape most, gboolean keeps_pixels);
void graft_batch_free(GraftBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftBatch, graft_batch_free)

/* Adds an array with @count floats for each sample. It serves any port of that @name. */
float *graft_batch_add_array(GraftBatch *batch, const char *name, gsize count);
float *graft_batch_array(const GraftBatch *batch, const char *name); /* or NULL */

/* Takes the @result of an encoding other than the target's. For a text, NULL stands for zeros. The
 * batch's shape must be set. */
void graft_batch_put(GraftBatch *batch, const GraftModel *model, int sample,
                     const GraftEncoding *encoding, const float *result);

/* Queues the batch. After the next wait, @results has the prediction, or each sample's loss. */
gboolean graft_batch_submit(const GraftBatch *batch, GraftPipeline *pipeline, GraftWorkKind kind,
                            float *results, GCancellable *cancellable, GError **error);
