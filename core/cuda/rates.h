/* How fast a GPU is at each kind of operation, for the forecast. */
#pragma once

#include "cuda/cuda.h"

/* In the order of GraftRate, and then the bytes that an elementwise operation moves. */
#define GRAFT_N_MEASURED_RATES (GRAFT_N_RATES + 1)

const char *graft_rate_name(int index);

/* Times a large operation of each kind, on its fastest path. A rate is 0 where @backend has no
 * such operation, and all are if the GPU is too slow to be a real one. */
gboolean graft_rates_measure(GraftBackend *backend, GraftDataType precision,
                             double rates[GRAFT_N_MEASURED_RATES], GError **error);
