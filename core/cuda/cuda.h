/* The CUDA back end. */
#pragma once

#include "cuda/system.h"
#include "graph/backend.h"

/* Fast ways that have a plain way to fall back on. The self-test takes them in this order. */
/* clang-format off */
#define GRAFT_CUDA_PATHS(X)                                                                        \
  X(WIDE_ACCESS, "wide-access")                                                                    \
  X(CUBLASLT, "cublaslt")                                                                          \
  X(FLASH_ATTENTION, "flash-attention")                                                            \
  X(ATOMIC_ATTENTION, "atomic-attention")                                                          \
  X(INT8_ATTENTION, "int8-attention")                                                              \
  X(GRAPH_REPLAY, "graph-replay")                                                                  \
  X(CUDNN_ATTENTION, "cudnn-attention")                                                            \
  X(IMPLICIT_CONV, "implicit-convolution")                                                         \
  X(SHORT_CONV, "short-convolution-tiles")                                                         \
  X(FUSED_LORA, "fused-lora")                                                                      \
  X(FUSED_MATMUL, "fused-matmul")                                                                  \
  X(INT8, "int8")                                                                                  \
  X(INT8_SQUARE, "int8-square-tiles")
/* clang-format on */

#define GRAFT_PATH_INDEX(id, name) GRAFT_PATH_INDEX_##id,
#define GRAFT_PATH_BIT(id, name) GRAFT_PATH_##id = 1 << GRAFT_PATH_INDEX_##id,

enum { GRAFT_CUDA_PATHS(GRAFT_PATH_INDEX) GRAFT_N_PATHS };

typedef enum {
  GRAFT_CUDA_PATHS(GRAFT_PATH_BIT) GRAFT_PATH_PLAIN = 1 << GRAFT_N_PATHS /* which is never off */
} GraftCudaPath;

#define GRAFT_ALL_PATHS (GRAFT_PATH_PLAIN - 1U)

const char *graft_cuda_path_name(GraftCudaPath path);
GraftCudaPath graft_cuda_path_named(const char *name); /* 0 if there is none */

/* The paths that this build and this computer have for @gpu. */
guint graft_cuda_built_paths(const GraftGpuInfo *gpu);

/* The same, but for those that the environment variable GRAFT_CUDA_WITHOUT lists by name. */
guint graft_cuda_allowed_paths(const GraftGpuInfo *gpu);

typedef struct {
  guint paths;
  gint64 chunk; /* elements of unfolded pixels, or of attention's scores, that exist at a time */
  guint forced; /* paths that are taken wherever they can be, whatever autotuning has found */
} GraftCudaSettings;

#define GRAFT_CUDA_CHUNK (1 << 24)

GraftBackend *graft_cuda_backend_new(const GraftCudaSystem *system, int gpu,
                                     GraftCudaSettings settings, GError **error);

/* One that can plan but not run, and keeps no hold on the GPU. Without a @system it stands for
 * any GPU. */
GraftBackend *graft_cuda_planner_new(const GraftCudaSystem *system, int gpu,
                                     GraftCudaSettings settings, GError **error);

/* Only between engines: a plan holds for the settings that it was made with. */
void graft_cuda_backend_configure(GraftBackend *backend, GraftCudaSettings settings);

/* Its speeds follow these @rates of rates.h, and estimates where they are 0. */
void graft_cuda_backend_set_rates(GraftBackend *backend, GraftDataType precision,
                                  const double *rates);

/* Whether the rate of this @kind was measured, and is no estimate. */
gboolean graft_cuda_backend_has_rate(const GraftBackend *backend, GraftDataType precision,
                                     GraftRate kind);

/* The paths among which @node has the choice, and the one that it takes unless it is autotuned. */
guint graft_cuda_candidates(const GraftBackend *backend, const GraftNode *node,
                            GraftCudaPath *usual);

/* Of the compute stream, for another library to queue its work on. */
GraftCuStream graft_cuda_backend_stream(GraftBackend *backend);

/* Names the GPU, the driver, cuBLAS and the build. */
char *graft_cuda_identify(const GraftCudaSystem *system, int gpu);
