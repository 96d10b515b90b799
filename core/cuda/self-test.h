/* Before a GPU is trusted, its kernels are compared with the CPU's: first with every fast
 * path off, then with each one on. Then its rates are measured. */
#pragma once

#include "cuda/rates.h"

typedef struct {
  guint tried, failed, unavailable; /* GraftCudaPath */
  double plain_error,
    path_errors[GRAFT_N_PATHS]; /* the worst of each; unknown in a remembered result */
  double rates[GRAFT_N_MEASURED_RATES];
} GraftSelfTestResult;

/* The result of an earlier test of this GPU, driver and build, with the same @paths allowed. */
gboolean graft_self_test_recall(const GraftCudaSystem *system, int gpu, GraftDataType precision,
                                guint paths, GraftSelfTestResult *result);

/* Tests, and remembers. It is an error if even the plain kernels are wrong. @backend is left
 * configured as the last check needed. */
gboolean graft_self_test(GraftBackend *backend, const GraftCudaSystem *system, int gpu,
                         GraftDataType precision, guint paths, GraftSelfTestResult *result,
                         GError **error);
