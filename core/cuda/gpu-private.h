/* What gpu.c shares with blas.c. */
#pragma once

#include "cuda/driver-memory.h"
#include "cuda/gpu.h"

struct GraftGpu {
  GraftCudaApi api;
  GraftGpuInfo info;
  int index;
  GraftCuContext context;
  GraftCuStream streams[GRAFT_N_STREAMS];
  GPtrArray *events; /* by event */
  GraftCuEvent started, stopped;
  GraftCuModule modules[GRAFT_N_MODULES];
  GHashTable *kernels; /* by name */
  GraftCuBlas blas;
  GraftCuAddress workspace; /* and the device's staging area after it */
  char *staging;
  gsize staged;
  GArray *downloads; /* downloads that are still in the staging memory */
  GraftDriverMeter meter;
  GError *error;
};

gboolean graft_gpu_check_driver(GraftGpu *gpu, const char *call, unsigned result);
gboolean graft_gpu_check_blas(GraftGpu *gpu, const char *call, unsigned status);

/* The driver and cuBLAS count in 32 bits. */
gboolean graft_gpu_check_size(GraftGpu *gpu, gint64 size);

/* Around calls that may take VRAM for the driver. Graft itself has allocated @own bytes meanwhile.
 */
void graft_gpu_begin_reading(GraftGpu *gpu);
void graft_gpu_end_reading(GraftGpu *gpu, guint64 own);

/* Each makes its call unless an earlier one has failed, and is whether all is well. */
#define DRIVER(gpu, call, ...) \
  ((gpu)->error == NULL && graft_gpu_check_driver(gpu, #call, (gpu)->api.call(__VA_ARGS__)))
#define BLAS(gpu, call, ...) \
  ((gpu)->error == NULL && graft_gpu_check_blas(gpu, #call, (gpu)->api.call(__VA_ARGS__)))

static inline void *
as_pointer(guint64 address)
{
  return (void *) (guintptr) address; // NOLINT(performance-no-int-to-ptr)
}
