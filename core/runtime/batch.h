/* What the denoiser takes in one pass, in host memory. Every array has a row for each sample. */
#pragma once

#include "runtime/pipeline.h"

/* For a model that acts. */
typedef struct {
  float *states;
  float *actions, *noise;        /* from which these three follow: */
  float *noisy, *target, *roots; /* like the video's, with its mask_roots */
  float *losses;                 /* after evaluating: the actions' part in each sample's loss */
} GraftBatchMotion;

typedef struct {
  gint64 index;      /* in the run, from 0 */
  gboolean is_class; /* it preserves the prior, beside another batch with that index */
  GraftConditions conditions;
  GraftSampleInfo *info;
  float *noisy, *references, *text, *pooled, *modulations;
  float *first_frame_latents, *first_frame_rows;
  GraftBatchMotion motion;
  float *target, *weights;
  float *mask_roots; /* like the target, which is multiplied by them too */
  float *shares;     /* of each sample in the step's loss, times the loss scale */

  /* How those came about, for traces. */
  const char **captions;
  float *mean, *latents, *noise;
  float *pixels; /* [1 + references, batch, …]; NULL unless asked for */

  GPtrArray *memory;
} GraftBatch;

/* It has room for any frame that is no larger than @most, which is also its first. */
GraftBatch *graft_batch_new(const GraftModel *model, GraftBatchShape most, gboolean keeps_pixels);
void graft_batch_free(GraftBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftBatch, graft_batch_free)

/* Takes an encoded text of @length rows, or zeros for NULL. The frame must be set. */
void graft_batch_put_text(GraftBatch *batch, const GraftModel *model, int slot,
                          const float *encoded, int length);

/* Takes the means of @posterior as reference @index. */
void graft_batch_put_reference(GraftBatch *batch, const GraftModel *model, int slot, int index,
                               const float *posterior);

/* Takes what graft_pipeline_encode_first_frame() gave. */
void graft_batch_put_first_frame(GraftBatch *batch, const GraftModel *model, int slot,
                                 const float *first_frame);

/* Queues the batch. After the next wait, @results has the prediction, or each sample's loss. */
gboolean graft_batch_submit(const GraftBatch *batch, GraftPipeline *pipeline, GraftWorkKind kind,
                            float *results, GCancellable *cancellable, GError **error);
