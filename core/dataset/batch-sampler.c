#include "dataset/batch-sampler.h"

typedef struct {
  guint first, count; /* in the showings, once they are grouped by bucket */
} Batch;

struct GraftBatchSampler {
  GArray *items;
  GArray *batches;
  guint64 seed;

  /* Worked out for one epoch at a time. */
  gint64 epoch;
  GArray *grouped;
  guint *sequence; /* of the batches */
};

static int
compare_sizes(GraftSize a, GraftSize b)
{
  if (a.width != b.width)
    return a.width - b.width;
  return a.height != b.height ? a.height - b.height : a.frames - b.frames;
}

static GraftSize
source_size(const GraftBucketedItem *bucketed, int index)
{
  return graft_item_reference_size(bucketed->item, bucketed->item->image->references[index],
                                   bucketed->bucket);
}

/* Images share a batch only if they also have as many sources, of the same sizes. */
static int
compare_buckets(const void *a, const void *b)
{
  const GraftBucketedItem *first = a, *second = b;
  int count = first->item->image->n_references;
  int order = compare_sizes(first->bucket, second->bucket);

  if (order == 0)
    order = count - second->item->image->n_references;
  for (int r = 0; order == 0 && r < count; r++)
    order = compare_sizes(source_size(first, r), source_size(second, r));
  return order;
}

static guint *
permutation(const GraftBatchSampler *batch_sampler, GraftPurpose purpose, guint count)
{
  guint *items = g_new(guint, count);

  for (guint i = 0; i < count; i++)
    items[i] = i;
  graft_random_shuffle(graft_random(batch_sampler->seed, purpose, batch_sampler->epoch, 0), items,
                       count);
  return items;
}

static void
begin_epoch(GraftBatchSampler *batch_sampler, gint64 epoch)
{
  batch_sampler->epoch = epoch;

  g_autofree guint *shuffled =
    permutation(batch_sampler, GRAFT_RANDOM_IMAGE_ORDER, batch_sampler->items->len);
  for (guint i = 0; i < batch_sampler->items->len; i++)
    g_array_index(batch_sampler->grouped, GraftBucketedItem, i) =
      g_array_index(batch_sampler->items, GraftBucketedItem, shuffled[i]);
  g_array_sort(batch_sampler->grouped, compare_buckets); /* stable, so each bucket stays shuffled */
  g_free(batch_sampler->sequence);
  batch_sampler->sequence =
    permutation(batch_sampler, GRAFT_RANDOM_BATCH_ORDER, batch_sampler->batches->len);
}

static GArray *
list_showings(const GraftCollection *collection)
{
  GArray *items = g_array_new(FALSE, FALSE, sizeof(GraftBucketedItem));

  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];

    for (int k = 0; !item->held_out && k < item->repeats * item->n_buckets; k++)
      g_array_append_vals(items, &(GraftBucketedItem){item, item->buckets[k % item->n_buckets]}, 1);
  }
  return items;
}

GraftBatchSampler *
graft_batch_sampler_new(const GraftCollection *collection, int batch_size, guint64 seed)
{
  GraftBatchSampler *batch_sampler = g_new0(GraftBatchSampler, 1);

  batch_sampler->items = list_showings(collection);
  batch_sampler->grouped = g_array_copy(batch_sampler->items);
  batch_sampler->batches = g_array_new(FALSE, FALSE, sizeof(Batch));
  batch_sampler->seed = seed;
  batch_sampler->epoch = -1;
  g_array_sort(batch_sampler->grouped, compare_buckets);

  const GraftBucketedItem *grouped = &g_array_index(batch_sampler->grouped, GraftBucketedItem, 0);
  for (Batch batch = {0}; batch.first < batch_sampler->grouped->len;
       batch = (Batch){batch.first + batch.count, 0}) {
    while (batch.count < (guint) batch_size &&
           batch.first + batch.count < batch_sampler->grouped->len &&
           compare_buckets(&grouped[batch.first], &grouped[batch.first + batch.count]) == 0)
      batch.count++;
    g_array_append_val(batch_sampler->batches, batch);
  }
  return batch_sampler;
}

void
graft_batch_sampler_free(GraftBatchSampler *batch_sampler)
{
  g_array_unref(batch_sampler->items);
  g_array_unref(batch_sampler->grouped);
  g_array_unref(batch_sampler->batches);
  g_free(batch_sampler->sequence);
  g_free(batch_sampler);
}

guint
graft_batch_sampler_length(const GraftBatchSampler *batch_sampler)
{
  return batch_sampler->batches->len;
}

GraftSampledBatch
graft_batch_sampler_get(GraftBatchSampler *batch_sampler, gint64 index)
{
  guint length = batch_sampler->batches->len;

  if (index / length != batch_sampler->epoch)
    begin_epoch(batch_sampler, index / length);

  Batch batch =
    g_array_index(batch_sampler->batches, Batch, batch_sampler->sequence[index % length]);
  return (GraftSampledBatch){&g_array_index(batch_sampler->grouped, GraftBucketedItem, batch.first),
                             (int) batch.count};
}
