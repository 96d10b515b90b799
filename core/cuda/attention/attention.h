/* What the back end and the self-test need of attention, besides its routines. */
#pragma once

#include "cuda/gpu.h"
#include "plan/op-check.h"

#define GRAFT_ATTENTION_PATHS                                                              \
  (GRAFT_PATH_FLASH_ATTENTION | GRAFT_PATH_ATOMIC_ATTENTION | GRAFT_PATH_CUDNN_ATTENTION | \
   GRAFT_PATH_INT8_ATTENTION)

/* Those that @gpu can take on this computer. */
guint graft_cuda_attention_paths(const GraftGpuInfo *gpu);

/* The kernels and libraries of those paths. */
void graft_cuda_attention_load(GraftCudaBackend *backend);
void graft_cuda_attention_unload(GraftCudaBackend *backend);

/* The self-test's cases for one @path. The path may err by @inexactness beyond rounding. */
const GraftOpCheckCase *graft_cuda_attention_checks(GraftCudaPath path, double *inexactness);
