#include "dataset/order.h"

typedef struct {
  guint first, count; /* in the pictures, once they are grouped by bucket */
} Batch;

struct GraftOrder {
  GPtrArray *pictures;
  GArray *batches;
  guint64 seed;

  /* Worked out for one epoch at a time. */
  gint64 epoch;
  GPtrArray *grouped;
  guint *sequence; /* of the batches */
};

/* Pictures share a batch only if they also have as many references. */
static int
compare_buckets(const void *a, const void *b)
{
  const GraftPicture *first = *(GraftPicture *const *) a, *second = *(GraftPicture *const *) b;

  if (first->bucket.width != second->bucket.width)
    return first->bucket.width - second->bucket.width;
  if (first->bucket.height != second->bucket.height)
    return first->bucket.height - second->bucket.height;
  return first->n_references - second->n_references;
}

static guint *
permutation(const GraftOrder *order, GraftPurpose purpose, guint count)
{
  guint *items = g_new(guint, count);

  for (guint i = 0; i < count; i++)
    items[i] = i;
  graft_random_shuffle(graft_random(order->seed, purpose, order->epoch, 0), items, count);
  return items;
}

static void
group_pictures(GraftOrder *order)
{
  g_autofree guint *shuffled = permutation(order, GRAFT_DRAW_PICTURE_ORDER, order->pictures->len);

  for (guint i = 0; i < order->pictures->len; i++)
    order->grouped->pdata[i] = order->pictures->pdata[shuffled[i]];
  g_ptr_array_sort(order->grouped, compare_buckets); /* stable, so each bucket stays shuffled */
}

GraftOrder *
graft_order_new(const GraftDataset *dataset, int batch_size, guint64 seed)
{
  GraftOrder *order = g_new0(GraftOrder, 1);

  order->pictures = graft_dataset_select(dataset, FALSE);
  order->grouped = graft_dataset_select(dataset, FALSE);
  order->batches = g_array_new(FALSE, FALSE, sizeof(Batch));
  order->seed = seed;
  order->epoch = -1;
  g_ptr_array_sort(order->grouped, compare_buckets);

  gpointer *grouped = order->grouped->pdata;
  for (Batch batch = {0}; batch.first < order->grouped->len;
       batch = (Batch){batch.first + batch.count, 0}) {
    while (batch.count < (guint) batch_size && batch.first + batch.count < order->grouped->len &&
           compare_buckets(&grouped[batch.first], &grouped[batch.first + batch.count]) == 0)
      batch.count++;
    g_array_append_val(order->batches, batch);
  }
  return order;
}

void
graft_order_free(GraftOrder *order)
{
  g_ptr_array_unref(order->pictures);
  g_ptr_array_unref(order->grouped);
  g_array_unref(order->batches);
  g_free(order->sequence);
  g_free(order);
}

guint
graft_order_length(const GraftOrder *order)
{
  return order->batches->len;
}

GraftDraw
graft_order_draw(GraftOrder *order, gint64 index)
{
  if (index / order->batches->len != order->epoch) {
    order->epoch = index / order->batches->len;
    group_pictures(order);
    g_free(order->sequence);
    order->sequence = permutation(order, GRAFT_DRAW_BATCH_ORDER, order->batches->len);
  }

  Batch batch = g_array_index(order->batches, Batch, order->sequence[index % order->batches->len]);
  return (GraftDraw){(GraftPicture *const *) order->grouped->pdata + batch.first, (int) batch.count,
                     order->epoch};
}
