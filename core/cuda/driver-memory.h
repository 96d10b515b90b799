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

char *graft_driver_memory_path(const GraftCudaSystem *system, int gpu);
void graft_driver_memory_remember(const char *path, GraftDriverReading reading);

/* Without a @system, the reserve. */
GraftDriverMemory graft_driver_memory_recall(const GraftCudaSystem *system, int gpu);
