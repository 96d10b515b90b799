/* What the driver and cuBLAS take of a GPU, beyond what Graft allocates. Runs measure it, and it
 * is remembered for each GPU, driver and build. */
#pragma once

#include "cuda/system.h"

#define GRAFT_DRIVER_RESERVE ((guint64) 3 << 28) /* until it is measured */

/* A capture takes the driver's memory, so none is made when less than this is free. */
#define GRAFT_CAPTURE_MARGIN ((guint64) 1 << 28)

typedef struct {
  gboolean measured; /* else what is to be left is the reserve */
  guint64 taken;     /* as measured, once the context exists */
  /* What is to be left, with a margin. Free memory is without the context, and a budget is not. */
  guint64 of_free, of_budget;
} GraftDriverMemory;

/* One run's findings. */
typedef struct {
  guint64 context; /* at most: all that was in use once it existed, by other programs too */
  guint64 taken;   /* after that */
  gboolean ran_short;
} GraftDriverReading;

/* Without a @system, the reserve. */
GraftDriverMemory graft_driver_memory_recall(const GraftCudaSystem *system, int gpu);

/* Adds up what the driver takes. Free memory is read just before and after each call that can take
 * some, so what other programs do during the rest of a run does not count. */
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

/* Returns whether to read around a matmul whose shape has this @digest, for which cuBLAS may load a
 * kernel. */
gboolean graft_driver_meter_note_matmul(GraftDriverMeter *meter, guint64 digest);
