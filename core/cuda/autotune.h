/* Where there are two ways to compute something, a GPU is timed on both. */
#pragma once

#include "cuda/cuda.h"

/* Of one operation: by Graft's own kernel, and by way of cuBLAS. */
typedef struct {
  double own, library;
} GraftAutotuneSeconds;

/* The fast path that @tuned tries. */
GraftCudaPath graft_autotune_path(GraftAutotuneCase tuned);

/* @backend is left configured as the contest pleased. */
gboolean graft_autotune_measure(GraftBackend *backend, GraftAutotuneCase tuned,
                                GraftDataType precision, guint paths, GraftAutotuneSeconds *seconds,
                                GError **error);
