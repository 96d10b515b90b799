/* What this computer has for CUDA: GPUs, the driver and cuBLAS. Both libraries are opened at run
 * time, so the same program starts everywhere. Versions are 1000 × major + 10 × minor. */
#pragma once

#include "base/error.h"
#include "cuda/api.h"
#include "graph/backend.h"

#define GRAFT_MAX_GPUS 64

typedef struct {
  int handle;
  char name[128];
  int generation; /* 86 for sm_86 */
  int multiprocessors;
  guint64 memory;
} GraftGpuInfo;

typedef struct {
  GraftCudaApi api;
  gboolean present;    /* an NVIDIA GPU is there, usable or not */
  GError *problem;     /* why none can be used, and what to install */
  int kernels_version; /* of the toolkit that built them; 0 in a build without */
  int driver_version, cublas_version, cublas_patch;
  char *driver_release; /* such as 580.65.06, or NULL */
  char *cublas_path;
  gboolean lacks_cublas; /* one that suits every usable GPU */
  int n_gpus;
  GraftGpuInfo gpus[GRAFT_MAX_GPUS];
} GraftCudaSystem;

/* cuBLAS is sought in @folder, which may be NULL, or else in the one that GRAFT_CUDA_LIBRARIES
 * names, or else in the usual places. Once a copy is loaded, it is the only one. */
GraftCudaSystem *graft_cuda_system_new(const char *folder);
void graft_cuda_system_free(GraftCudaSystem *system);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCudaSystem, graft_cuda_system_free)

/* Whether the kernels and this cuBLAS run on GPU @index. */
gboolean graft_cuda_system_check_gpu(const GraftCudaSystem *system, int index, GError **error);

/* From the kernel's list of devices: quick, and needs no driver. */
int graft_cuda_count_installed_gpus(void);

/* Estimates, from a GPU's generation and size. */
GraftSpeeds graft_gpu_speeds(const GraftGpuInfo *gpu, GraftDataType precision);

/* Two common GPUs, to plan for where there is none. */
extern const GraftGpuInfo graft_modelled_gpus[2];

const char *graft_cuda_describe_result(const GraftCudaApi *api, unsigned result);

/* As opposed to the A100, the H100 and the B200. */
static inline gboolean
graft_gpu_is_rtx(const GraftGpuInfo *gpu)
{
  return gpu->generation != 80 && (gpu->generation < 90 || gpu->generation >= 120);
}

static inline gboolean
graft_gpu_has_bf16(const GraftGpuInfo *gpu)
{
  return gpu->generation >= 80;
}
