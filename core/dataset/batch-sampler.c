#include "dataset/batch-sampler.h"

typedef struct {
  guint first, count; /* among the items, once they are grouped by bucket */
} Batch;

struct GraftBatchSampler {
  GArray *items;
  GArray *batches;
  guint64 seed;

  /* Worked out for one epoch at a time. */
  gint64 epoch;
  GArray *grouped;
  guint *batch_order; /* of the batches */
};

static int
compare_sizes(GraftSize a, GraftSize b)
{
  if (a.width != b.width)
    return a.width - b.width;
  return a.height != b.height ? a.height - b.height : a.frames - b.frames;
}

static GraftSize
reference_size(const GraftBucketedItem *bucketed, int index)
{
  return graft_item_reference_size(bucketed->item, bucketed->item->image->references[index],
                                   bucketed->bucket);
}

/* Images share a batch only if they also have as many reference images, of the same sizes. */
static int
compare_buckets(const void *a, const void *b)
{
  const GraftBucketedItem *first = a, *second = b;
  int count = first->item->image->n_references;
  int order = compare_sizes(first->bucket, second->bucket);

  if (order == 0)
    order = count - second->item->image->n_references;
  for (int r = 0; order == 0 && r < count; r++)
    order = compare_sizes(reference_size(first, r), reference_size(second, r));
  return order;
}

static guint *
permutation(const GraftBatchSampler *self, GraftPurpose purpose, guint count)
{
  guint *items = g_new(guint, count);

  for (guint i = 0; i < count; i++)
    items[i] = i;
  graft_random_shuffle(graft_random(self->seed, purpose, self->epoch, 0), items, count);
  return items;
}

static void
begin_epoch(GraftBatchSampler *self, gint64 epoch)
{
  self->epoch = epoch;

  g_autofree guint *shuffled = permutation(self, GRAFT_RANDOM_IMAGE_ORDER, self->items->len);
  for (guint i = 0; i < self->items->len; i++)
    g_array_index(self->grouped, GraftBucketedItem, i) =
      g_array_index(self->items, GraftBucketedItem, shuffled[i]);
  g_array_sort(self->grouped, compare_buckets); /* stable, so each bucket stays shuffled */
  g_free(self->batch_order);
  self->batch_order = permutation(self, GRAFT_RANDOM_BATCH_ORDER, self->batches->len);
}

static GArray *
list_epoch(const GraftCollection *collection)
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
  GraftBatchSampler *self = g_new0(GraftBatchSampler, 1);

  self->items = list_epoch(collection);
  self->grouped = g_array_copy(self->items);
  self->batches = g_array_new(FALSE, FALSE, sizeof(Batch));
  self->seed = seed;
  self->epoch = -1;
  g_array_sort(self->grouped, compare_buckets);

  const GraftBucketedItem *grouped = &g_array_index(self->grouped, GraftBucketedItem, 0);
  for (Batch batch = {0}; batch.first < self->grouped->len;
       batch = (Batch){batch.first + batch.count, 0}) {
    while (batch.count < (guint) batch_size && batch.first + batch.count < self->grouped->len &&
           compare_buckets(&grouped[batch.first], &grouped[batch.first + batch.count]) == 0)
      batch.count++;
    g_array_append_val(self->batches, batch);
  }
  return self;
}

void
graft_batch_sampler_free(GraftBatchSampler *self)
{
  g_array_unref(self->items);
  g_array_unref(self->grouped);
  g_array_unref(self->batches);
  g_free(self->batch_order);
  g_free(self);
}

guint
graft_batch_sampler_length(const GraftBatchSampler *self)
{
  return self->batches->len;
}

GraftSampledBatch
graft_batch_sampler_get(GraftBatchSampler *self, gint64 index)
{
  guint length = self->batches->len;

  if (index / length != self->epoch)
    begin_epoch(self, index / length);

  Batch batch = g_array_index(self->batches, Batch, self->batch_order[index % length]);
  return (GraftSampledBatch){&g_array_index(self->grouped, GraftBucketedItem, batch.first),
                             (int) batch.count};
}
