/* The CPU back end. */
#pragma once

#include "graph/backend.h"

/* @threads may be 0, for every CPU. The kernels are the widest that the CPU runs, unless the
 * environment variable GRAFT_CPU_KERNELS names narrower ones. */
GraftBackend *graft_cpu_backend_new(int threads);
