/* What the back end and the self-test need of attention, besides its routines. */
#pragma once

#include "cuda/gpu.h"
#include "plan/op-check.h"

#define GRAFT_ATTENTION_PATHS                                                              \
  (GRAFT_PATH_FLASH_ATTENTION | GRAFT_PATH_ATOMIC_ATTENTION | GRAFT_PATH_CUDNN_ATTENTION | \
   GRAFT_PATH_INT8_ATTENTION)

/* Those that @gpu can take on this computer. */
guint graft_cuda_attention_paths(const GraftGpuInfo *gpu);

/* Such as 91900 for 9.19.0, or 0 if @gpu does not use it. Another release may round otherwise. */
gsize graft_cudnn_version(const GraftGpuInfo *gpu);

/* For the self-test. During a trial, cuDNN's failures are not the GPU's. Its end tells whether the
 * library did all that it was given, and so left nothing to our kernels. @self may be NULL. */
void graft_cudnn_begin_trial(GraftCudnn *self);
gboolean graft_cudnn_end_trial(GraftCudnn *self);

/* The kernels and libraries of attention's paths. */
void graft_cuda_attention_load(GraftCudaBackend *backend);
void graft_cuda_attention_unload(GraftCudaBackend *backend);

/* The self-test's cases for one @path. The path may err by @inexactness beyond rounding. */
const GraftOpCheckCase *graft_cuda_attention_checks(GraftCudaPath path, double *inexactness);
