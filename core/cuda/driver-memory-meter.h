/* Adds up what the driver takes of a card. Free memory is read just before and after each call that
 * can take some, so what other programs do during the rest of a run does not count. */
#pragma once

#include "cuda/driver-memory.h"
#include "cuda/gpu.h"

typedef struct {
  char *path; /* where it is remembered; NULL if this card does not measure */
  GraftShareReading reading;
  GHashTable *products; /* digests of the shapes that cuBLAS has loaded kernels for */
  guint64 before;       /* free bytes at the first of two readings */
  gboolean recording;
  gboolean is_large, has_computed; /* an allocation was telling, and a product came after it */
  guint64 freed;                   /* between two readings, and so by other programs */
} GraftMeter;

GraftMeter graft_meter_new(const GraftCudaSystem *system, int card);

/* Remembers what it has found, if that can be trusted. */
void graft_meter_clear(GraftMeter *meter);

/* Much of what the driver loads stays until the process ends, so this switches the meter off unless
 * it is the process's first on the @card. */
void graft_meter_claim(GraftMeter *meter, int card);

/* So many bytes are free @after a call, in which Graft itself allocated @own. */
void graft_meter_add(GraftMeter *meter, guint64 after, guint64 own);

void graft_meter_note_allocation(GraftMeter *meter, gsize size);

/* Returns whether to read around @product, for which cuBLAS may load a kernel. */
gboolean graft_meter_note_product(GraftMeter *meter, const GraftProduct *product);
