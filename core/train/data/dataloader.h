/* Turns a collection's images and captions into the batches that the denoiser takes. */
#pragma once

#include "runtime/batch.h"
#include "train/data/encode-cache.h"

/* The validation loss is the mean over at least this many samples. */
#define GRAFT_MIN_VALIDATION_SAMPLES 8

typedef struct GraftDataLoader GraftDataLoader;

/* Borrows all. @options are resolved. A loader of regularisation images has a seed of its own. */
GraftDataLoader *graft_dataloader_new(GraftPipeline *pipeline, GraftEncodeCache *cache,
                                      const GraftCollection *collection, gboolean is_class,
                                      const GraftOptions *options, GCancellable *cancellable);
void graft_dataloader_free(GraftDataLoader *loader);

/* Fills the caches that are on, for the steps after @step: all, or @only_shard of this replica. */
gboolean graft_dataloader_prepare(GraftDataLoader *loader, int step, gboolean only_shard,
                                  GError **error);

/* How many samples of batch @index fall to this replica: perhaps none, if the batch is short. Of n
 * replicas, each takes every nth sample, with the random choices that one alone would have made. */
int graft_dataloader_count(GraftDataLoader *loader, gint64 index);

/* Those samples of batch @index of the run, from 0, whose mean loss has @share in the gradients.
 * They are valid until the next. */
const GraftBatch *graft_dataloader_batch(GraftDataLoader *loader, gint64 index, float share,
                                         GError **error);

/* Assembles batch @index while the device is busy, in place of the last one. A failure is left for
 * the call that asks for the batch, which then tries again. */
void graft_dataloader_prefetch(GraftDataLoader *loader, gint64 index);

/* What a sample of the last batch was. Loss weights and masks multiply its loss by @weight. */
typedef struct {
  const GraftItem *item;
  float timestep, weight;
} GraftSeenItem;

GraftSeenItem graft_dataloader_seen(const GraftDataLoader *loader, int sample);

/* The fixed samples of the validation loss, whose noise levels are evenly spread. */
int graft_dataloader_count_validation(const GraftDataLoader *loader);
const GraftBatch *graft_dataloader_validation_batch(GraftDataLoader *loader, int index,
                                                    GError **error);
