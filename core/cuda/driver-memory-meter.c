#include "cuda/driver-memory-meter.h"

#include "base/size.h"

/* A smaller run, or the self-test, says little of what the driver takes for a real model. */
#define TELLING_ALLOCATION (256 * GRAFT_MIB)

/* If other programs free more while the driver is measured, they may have hidden what it took. */
#define MOST_FREED (64 * GRAFT_MIB)

GraftMeter
graft_meter_new(const GraftCudaSystem *system, int card)
{
  return (GraftMeter){graft_driver_share_path(system, card),
                      .products = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
}

void
graft_meter_clear(GraftMeter *meter)
{
  if (meter->path != NULL && meter->is_large &&
      (meter->reading.ran_short || (meter->has_computed && meter->freed <= MOST_FREED)))
    graft_driver_share_remember(meter->path, meter->reading);
  g_free(meter->path);
  g_hash_table_unref(meter->products);
}

void
graft_meter_claim(GraftMeter *meter, int card)
{
  static int used[GRAFT_MAX_CARDS];

  if (!g_atomic_int_compare_and_exchange(&used[card], FALSE, TRUE))
    g_clear_pointer(&meter->path, g_free);
}

void
graft_meter_add(GraftMeter *meter, guint64 after, guint64 own)
{
  if (after + own > meter->before)
    meter->freed += after + own - meter->before;
  else
    meter->reading.taken += meter->before - after - own;
}

void
graft_meter_note_allocation(GraftMeter *meter, gsize size)
{
  meter->is_large |= size >= TELLING_ALLOCATION;
}

gboolean
graft_meter_note_product(GraftMeter *meter, const GraftProduct *p)
{
  gint64 shape[] = {p->m,
                    p->n,
                    p->k,
                    p->count,
                    p->a.transposed,
                    p->b.transposed,
                    p->a.matrix.type,
                    p->c.matrix.type};
  guint64 digest = graft_digest(shape, sizeof shape).low;

  meter->has_computed = meter->is_large;
  if (meter->path == NULL || g_hash_table_contains(meter->products, &digest))
    return FALSE;
  g_hash_table_add(meter->products, g_memdup2(&digest, sizeof digest));
  return !meter->recording;
}
