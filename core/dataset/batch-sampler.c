#include "dataset/batch-sampler.h"

typedef struct {
  guint first, count; /* in the showings, once they are grouped by bucket */
} Batch;

struct GraftDealer {
  GArray *showings;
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
source_size(const GraftShowing *showing, int index)
{
  return graft_item_source_size(showing->item, showing->item->picture->references[index],
                                showing->bucket);
}

/* Images share a batch only if they also have as many sources, of the same sizes. */
static int
compare_buckets(const void *a, const void *b)
{
  const GraftShowing *first = a, *second = b;
  int count = first->item->picture->n_references;
  int order = compare_sizes(first->bucket, second->bucket);

  if (order == 0)
    order = count - second->item->picture->n_references;
  for (int r = 0; order == 0 && r < count; r++)
    order = compare_sizes(source_size(first, r), source_size(second, r));
  return order;
}

static guint *
permutation(const GraftDealer *dealer, GraftPurpose purpose, guint count)
{
  guint *items = g_new(guint, count);

  for (guint i = 0; i < count; i++)
    items[i] = i;
  graft_random_shuffle(graft_random(dealer->seed, purpose, dealer->epoch, 0), items, count);
  return items;
}

static void
begin_epoch(GraftDealer *dealer, gint64 epoch)
{
  dealer->epoch = epoch;

  g_autofree guint *shuffled = permutation(dealer, GRAFT_DRAW_PICTURE_ORDER, dealer->showings->len);
  for (guint i = 0; i < dealer->showings->len; i++)
    g_array_index(dealer->grouped, GraftShowing, i) =
      g_array_index(dealer->showings, GraftShowing, shuffled[i]);
  g_array_sort(dealer->grouped, compare_buckets); /* stable, so each bucket stays shuffled */
  g_free(dealer->sequence);
  dealer->sequence = permutation(dealer, GRAFT_DRAW_BATCH_ORDER, dealer->batches->len);
}

static GArray *
list_showings(const GraftCollection *collection)
{
  GArray *showings = g_array_new(FALSE, FALSE, sizeof(GraftShowing));

  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];

    for (int k = 0; !item->held_out && k < item->repeats * item->n_buckets; k++)
      g_array_append_vals(showings, &(GraftShowing){item, item->buckets[k % item->n_buckets]}, 1);
  }
  return showings;
}

GraftDealer *
graft_dealer_new(const GraftCollection *collection, int batch_size, guint64 seed)
{
  GraftDealer *dealer = g_new0(GraftDealer, 1);

  dealer->showings = list_showings(collection);
  dealer->grouped = g_array_copy(dealer->showings);
  dealer->batches = g_array_new(FALSE, FALSE, sizeof(Batch));
  dealer->seed = seed;
  dealer->epoch = -1;
  g_array_sort(dealer->grouped, compare_buckets);

  const GraftShowing *grouped = &g_array_index(dealer->grouped, GraftShowing, 0);
  for (Batch batch = {0}; batch.first < dealer->grouped->len;
       batch = (Batch){batch.first + batch.count, 0}) {
    while (batch.count < (guint) batch_size && batch.first + batch.count < dealer->grouped->len &&
           compare_buckets(&grouped[batch.first], &grouped[batch.first + batch.count]) == 0)
      batch.count++;
    g_array_append_val(dealer->batches, batch);
  }
  return dealer;
}

void
graft_dealer_free(GraftDealer *dealer)
{
  g_array_unref(dealer->showings);
  g_array_unref(dealer->grouped);
  g_array_unref(dealer->batches);
  g_free(dealer->sequence);
  g_free(dealer);
}

guint
graft_dealer_length(const GraftDealer *dealer)
{
  return dealer->batches->len;
}

GraftDeal
graft_dealer_deal(GraftDealer *dealer, gint64 index)
{
  guint length = dealer->batches->len;

  if (index / length != dealer->epoch)
    begin_epoch(dealer, index / length);

  Batch batch = g_array_index(dealer->batches, Batch, dealer->sequence[index % length]);
  return (GraftDeal){&g_array_index(dealer->grouped, GraftShowing, batch.first), (int) batch.count};
}
