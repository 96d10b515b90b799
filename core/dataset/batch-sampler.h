/* Which images form which batch: a pure function of the seed and the batch's number. An epoch
 * shows every image as often as it repeats, in each of its buckets, so the last batch of a bucket
 * may be short. */
#pragma once

#include "dataset/collection.h"

typedef struct GraftBatchSampler GraftBatchSampler;

typedef struct {
  const GraftItem *item;
  GraftSize bucket;
} GraftBucketedItem;

typedef struct {
  const GraftBucketedItem *items; /* of one bucket; valid until the next call */
  int count;
} GraftSampledBatch;

/* Takes the items of @collection that are not held out. */
GraftBatchSampler *graft_batch_sampler_new(const GraftCollection *collection, int batch_size,
                                           guint64 seed);
void graft_batch_sampler_free(GraftBatchSampler *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftBatchSampler, graft_batch_sampler_free)

/* Batches in an epoch. */
guint graft_batch_sampler_length(const GraftBatchSampler *self);

/* Batch @index of the run, from 0. */
GraftSampledBatch graft_batch_sampler_get(GraftBatchSampler *self, gint64 index);
