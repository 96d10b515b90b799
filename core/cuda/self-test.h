/* Before a GPU is trusted, its kernels are held against the CPU's: first with every fast
 * path off, then with each one on. Then the contests are held. */
#pragma once

#include "cuda/autotune.h"

typedef struct {
  guint tried, failed, unavailable; /* GraftCudaPath */
  double plain_error,
    path_errors[GRAFT_N_PATHS]; /* the worst of each; unknown in a remembered verdict */
  guint measured, slower;       /* a bit for each GraftAutotuneCase */
  GraftAutotuneSeconds seconds[GRAFT_N_AUTOTUNE_CASES]; /* unknown in a remembered verdict */
} GraftSelfTestResult;

/* The verdict from an earlier test of this GPU, driver and build, with the same @paths allowed. */
gboolean graft_self_test_recall(const GraftCudaSystem *system, int gpu, GraftDataType precision,
                                guint paths, GraftSelfTestResult *result);

/* Tests, and remembers. It is an error if even the plain kernels are wrong. @backend is left
 * configured as the test pleased. */
gboolean graft_self_test(GraftBackend *backend, const GraftCudaSystem *system, int gpu,
                         GraftDataType precision, guint paths, GraftSelfTestResult *result,
                         GError **error);
