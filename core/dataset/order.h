/* Which pictures form which batch: a pure function of the seed and the batch's number. An epoch
 * shows every picture once, so the last batch of a bucket may be short. */
#pragma once

#include "dataset/dataset.h"

typedef struct GraftOrder GraftOrder;

typedef struct {
  GraftPicture *const *pictures; /* of one bucket; valid until the next draw */
  int count;
  gint64 epoch; /* from 0 */
} GraftDraw;

/* Takes the pictures of @dataset that are not held out. */
GraftOrder *graft_order_new(const GraftDataset *dataset, int batch_size, guint64 seed);
void graft_order_free(GraftOrder *order);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftOrder, graft_order_free)

/* Batches in an epoch. */
guint graft_order_length(const GraftOrder *order);

/* Batch @index of the run, from 0. */
GraftDraw graft_order_draw(GraftOrder *order, gint64 index);
