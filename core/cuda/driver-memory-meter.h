/* Adds up what the driver takes of a GPU. Free memory is read just before and after each call that
 * can take some, so what other programs do during the rest of a run does not count. */
#pragma once

#include "cuda/driver-memory.h"
#include "cuda/gpu.h"

typedef struct {
  char *path; /* where it is remembered; NULL if this GPU does not measure */
  GraftDriverReading reading;
  GHashTable *matmuls; /* digests of the shapes that cuBLAS has loaded kernels for */
  guint64 before;      /* free bytes at the first of two readings */
  gboolean capture;
  gboolean is_large, has_computed; /* an allocation was large, and a matmul came after it */
  guint64 freed;                   /* between two readings, and so by other programs */
} GraftDriverMeter;

GraftDriverMeter graft_driver_meter_new(const GraftCudaSystem *system, int gpu);

/* Remembers what it has found, if that can be trusted. */
void graft_driver_meter_clear(GraftDriverMeter *meter);

/* Much of what the driver loads stays until the process ends, so this switches the meter off unless
 * it is the process's first on the @gpu. */
void graft_driver_meter_claim(GraftDriverMeter *meter, int gpu);

/* So many bytes are free @after a call, in which Graft itself allocated @own. */
void graft_driver_meter_add(GraftDriverMeter *meter, guint64 after, guint64 own);

void graft_driver_meter_note_allocation(GraftDriverMeter *meter, gsize size);

/* Returns whether to read around @matmul, for which cuBLAS may load a kernel. */
gboolean graft_driver_meter_note_matmul(GraftDriverMeter *meter, const GraftGemm *matmul);
