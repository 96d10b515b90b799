/* Turns pictures and captions into what the denoiser takes. Cached or not, they go through the same
 * two encoding routines, one sample at a time, so a cache cannot change a bit. */
#pragma once

#include "dataset/order.h"
#include "train/batch.h"
#include "train/options.h"

typedef struct GraftFeeder GraftFeeder;

/* Borrows all but @dataset's lists. @options are resolved. */
GraftFeeder *graft_feeder_new(GraftPipeline *pipeline, const GraftDataset *dataset,
                              const GraftOptions *options, const GraftProgress *progress);
void graft_feeder_free(GraftFeeder *feeder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftFeeder, graft_feeder_free)

/* Readies the caches that are on, for the steps after @step. */
gboolean graft_feeder_prepare(GraftFeeder *feeder, int step, GError **error);

/* Why caching was given up, once; otherwise NULL. Training goes on without. */
GError *graft_feeder_take_cache_error(GraftFeeder *feeder);

/* Batch @index of the run, from 0. It is valid until the next. */
const GraftBatch *graft_feeder_batch(GraftFeeder *feeder, gint64 index, float loss_scale,
                                     GError **error);

/* The validation loss is the mean over these fixed samples, whose noise levels are evenly spread.
 */
int graft_feeder_count_probes(const GraftFeeder *feeder);
const GraftBatch *graft_feeder_probe(GraftFeeder *feeder, int index, GError **error);

/* The pictures that the probes take in turn: those held out, or else some that are trained on. */
GPtrArray *graft_probed_pictures(const GraftDataset *dataset);

/* For @count pictures like @picture, with room for a text of @length. */
GraftFrame graft_frame_for(const GraftModel *model, const GraftPicture *picture, int count,
                           int length);
