/* The CPU back end. */
#pragma once

#include "graph/backend.h"

/* @threads may be 0, for every CPU. The kernels are the widest that the CPU runs, unless the
 * environment variable GRAFT_CPU_KERNELS names narrower ones: avx512, avx2 or portable. */
GraftBackend *graft_cpu_backend_new(int threads);

/* For checking a GPU: it computes every operation in fp32 and rounds only the results, so it is
 * equally exact on every CPU. */
GraftBackend *graft_cpu_reference_new(int threads);
