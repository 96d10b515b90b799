/* The CUDA back end. */
#pragma once

#include "cuda/system.h"
#include "graph/backend.h"

/* Fast ways that have a plain way to fall back on. */
typedef enum {
  GRAFT_PATH_WIDE_ACCESS = 1 << 0, /* 16 bytes at a time */
  GRAFT_PATH_FLASH_ATTENTION = 1 << 1,
  GRAFT_PATH_GRAPH_REPLAY = 1 << 2,
  GRAFT_PATH_IMPLICIT_CONV = 1 << 3,
  GRAFT_PATH_INT8 = 1 << 4, /* it is for whoever records a graph to heed this one */
} GraftCudaPath;

#define GRAFT_N_PATHS 5
#define GRAFT_ALL_PATHS ((1U << GRAFT_N_PATHS) - 1)

const char *graft_cuda_path_name(GraftCudaPath path);

/* All paths but those that the environment variable GRAFT_CUDA_WITHOUT lists by name. */
guint graft_cuda_allowed_paths(void);

/* Work for which a fast path is not the faster on every GPU. */
typedef enum {
  GRAFT_AUTOTUNE_LARGE_CONV,
  GRAFT_AUTOTUNE_LARGE_CONV_GRAD,
  GRAFT_AUTOTUNE_SMALL_CONV,
  GRAFT_AUTOTUNE_SMALL_CONV_GRAD,
  GRAFT_AUTOTUNE_INT8, /* it decides nothing: int8 is the user's choice */
  GRAFT_N_AUTOTUNE_CASES,
} GraftAutotuneCase;

#define GRAFT_AUTOTUNE_CONVS ((1U << GRAFT_AUTOTUNE_INT8) - 1)

const char *graft_autotune_name(GraftAutotuneCase which);

typedef struct {
  guint paths;
  gint64 chunk; /* elements of unfolded pixels, or of attention's scores, that exist at a time */
  guint slower; /* a bit for each GraftAutotuneCase in which the fast path is the slower */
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

/* By the GPU's own clock, the mean time of so many @repeats of @call. */
gboolean graft_cuda_time(GraftBackend *backend, const GraftCall *call, int repeats, double *seconds,
                         GError **error);

/* Of the compute stream, for another library to queue its work on. */
GraftCuStream graft_cuda_backend_stream(GraftBackend *backend);

/* Names the GPU, the driver, cuBLAS and the build. */
char *graft_cuda_identify(const GraftCudaSystem *system, int gpu);
