/* Where there are two ways to compute something, a GPU is timed on both. */
#pragma once

#include "cuda/cuda.h"

/* Of one operation: by Graft's own kernel, and by way of cuBLAS. */
typedef struct {
  double own, library;
} GraftAutotuneSeconds;

/* The fast path that @which tries. */
GraftCudaPath graft_autotune_path(GraftAutotuneCase which);

/* @backend is left configured as the last timing needed. */
gboolean graft_autotune_measure(GraftBackend *backend, GraftAutotuneCase which,
                                GraftDataType precision, guint paths, GraftAutotuneSeconds *seconds,
                                GError **error);
