/* Which pictures form which batch: a pure function of the seed and the batch's number. An epoch
 * shows every picture as often as it repeats, in each of its buckets, so the last batch of a bucket
 * may be short. */
#pragma once

#include "dataset/collection.h"

typedef struct GraftDealer GraftDealer;

typedef struct {
  const GraftItem *item;
  GraftSize bucket;
} GraftShowing;

typedef struct {
  const GraftShowing *showings; /* of one bucket; valid until the next deal */
  int count;
} GraftDeal;

/* Takes the items of @collection that are not held out. */
GraftDealer *graft_dealer_new(const GraftCollection *collection, int batch_size, guint64 seed);
void graft_dealer_free(GraftDealer *dealer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftDealer, graft_dealer_free)

/* Batches in an epoch. */
guint graft_dealer_length(const GraftDealer *dealer);

/* Batch @index of the run, from 0. */
GraftDeal graft_dealer_deal(GraftDealer *dealer, gint64 index);
