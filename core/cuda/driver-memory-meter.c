#include "cuda/driver-memory-meter.h"

#include "base/size.h"

/* A smaller run, or the self-test, says little of what the driver takes for a real model. */
#define LARGE_ALLOCATION (256 * GRAFT_MIB)

/* If other programs free more while the driver is measured, they may have hidden what it took. */
#define MOST_FREED (64 * GRAFT_MIB)

GraftDriverMeter
graft_driver_meter_new(const GraftCudaSystem *system, int gpu)
{
  return (GraftDriverMeter){graft_driver_memory_path(system, gpu),
                            .matmuls =
                              g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
}

void
graft_driver_meter_clear(GraftDriverMeter *meter)
{
  if (meter->path != NULL && meter->is_large &&
      (meter->reading.ran_short || (meter->has_computed && meter->freed <= MOST_FREED)))
    graft_driver_memory_remember(meter->path, meter->reading);
  g_free(meter->path);
  g_hash_table_unref(meter->matmuls);
}

void
graft_driver_meter_claim(GraftDriverMeter *meter, int gpu)
{
  static int used[GRAFT_MAX_GPUS];

  if (!g_atomic_int_compare_and_exchange(&used[gpu], FALSE, TRUE))
    g_clear_pointer(&meter->path, g_free);
}

void
graft_driver_meter_add(GraftDriverMeter *meter, guint64 after, guint64 own)
{
  if (after + own > meter->before)
    meter->freed += after + own - meter->before;
  else
    meter->reading.taken += meter->before - after - own;
}

void
graft_driver_meter_note_allocation(GraftDriverMeter *meter, gsize size)
{
  meter->is_large |= size >= LARGE_ALLOCATION;
}

gboolean
graft_driver_meter_note_matmul(GraftDriverMeter *meter, const GraftGemm *p)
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
  if (meter->path == NULL || g_hash_table_contains(meter->matmuls, &digest))
    return FALSE;
  g_hash_table_add(meter->matmuls, g_memdup2(&digest, sizeof digest));
  return !meter->capture;
}
