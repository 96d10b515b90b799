/* One GPU at work: its context, stream, kernels and cuBLAS handle. Work is queued, and the first
 * failure is kept until the next wait; what comes after a failure is not attempted. A GPU belongs
 * to the thread that opened it. */
#pragma once

#include "base/digest.h"
#include "base/file.h"
#include "cuda/arguments.h"
#include "cuda/cuda.h"

#include <jansson.h>

/* Device memory that a GPU takes for itself: cuBLAS's workspace, and a place where weights arrive
 * as they are stored. */
#define GRAFT_GPU_WORKSPACE (32 * GRAFT_MIB)
#define GRAFT_GPU_STAGING (8 * GRAFT_MIB)

typedef struct GraftGpu GraftGpu;

/* Takes the GPU's context and nothing else, which is enough to ask for its free memory. */
GraftGpu *graft_gpu_open(const GraftCudaSystem *system, int index, GError **error);

/* Calls @load for the kernels and libraries, whose memory counts as the driver's. */
gboolean graft_gpu_prepare(GraftGpu *gpu, void (*load)(GraftBackend *), GraftBackend *backend,
                           GError **error);
void graft_gpu_free(GraftGpu *gpu);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftGpu, graft_gpu_free)

typedef struct GraftCudnn GraftCudnn;

typedef struct {
  GraftBackend parent;
  GraftGpu *gpu; /* NULL in a planner */
  GraftCudaSettings settings;
  GraftGpuInfo info;
  char *hardware;
  double rates[GRAFT_BF16 + 1][GRAFT_N_RATES + 1]; /* by precision, as rates.h measures them */
  json_t *choices;                                 /* see autotune.h */
  GraftCudnn *cudnn;                               /* or NULL */
} GraftCudaBackend;

static inline GraftGpu *
graft_gpu_of(GraftBackend *backend)
{
  return ((GraftCudaBackend *) backend)->gpu;
}

/* Gives a GraftCudaBackend its functions for memory, copies, events and captures. */
void graft_gpu_implement(GraftBackend *backend);

gboolean graft_gpu_measure_memory(GraftGpu *gpu, guint64 *free_bytes, GError **error);
GraftCuStream graft_gpu_stream(const GraftGpu *gpu); /* of the compute stream */
guint64 graft_gpu_staging(const GraftGpu *gpu);

/* A capture of what @queue does, or NULL. It is to be freed soon, so its memory does not count as
 * the driver's, and a failure is not reported. */
GraftCapture *graft_gpu_capture_briefly(GraftGpu *gpu, void (*queue)(gpointer), gpointer data);

/* Reading waits, and gives the time that the work queued since the start took on the GPU. */
void graft_gpu_start_clock(GraftGpu *gpu);
gboolean graft_gpu_read_clock(GraftGpu *gpu, double *seconds, GError **error);

typedef struct {
  gint64 x, y, z;
} GraftGrid;

/* The kernels are compiled in these parts. */
typedef enum {
  GRAFT_MODULE_GENERAL,
  GRAFT_MODULE_ATTENTION,
  GRAFT_MODULE_MATMUL, /* which a build without CUTLASS lacks */
  GRAFT_N_MODULES,
} GraftModule;

gboolean graft_gpu_has_module(GraftModule module);

/* Every kernel is loaded at the start: the driver would otherwise do it in the middle of a step.
 * Its blocks have so many @threads, and so many bytes of @dynamic_shared memory. */
void graft_gpu_load_kernel(GraftGpu *gpu, GraftModule module, const char *name, int threads,
                           int dynamic_shared);
void graft_gpu_launch(GraftGpu *gpu, GraftStream stream, const char *kernel, GraftGrid grid,
                      const void *arguments);

/* For another library's calls: whether work is still attempted, and the end of that. */
gboolean graft_gpu_check(const GraftGpu *gpu, GError **error);
void graft_gpu_fail(GraftGpu *gpu, const char *call, const char *result);

typedef struct {
  GraftView matrix; /* row-major */
  gboolean transposed;
  gint64 stride; /* to the next matmul's matrix, in elements */
} GraftOperand;

/* c [m, n] = scale · a [m, k] · b [k, n] (+ c), summed in fp32; @count of them, if that is not 0 */
typedef struct {
  gint64 m, n, k;
  GraftOperand a, b, c;
  float scale;
  gboolean accumulate;
  gint64 count;
} GraftGemm;

/* activation(c + addend + bias), each of which may be absent */
typedef struct {
  GraftView addend;
  guint64 bias;               /* in c's type */
  GraftActivation activation; /* GELU with tanh, or ReLU */
} GraftGemmEpilogue;

/* blas.c. The second is for a single matmul in 16 bits, whose rows all start on 16 bytes. */
void graft_gpu_matmul(GraftGpu *gpu, const GraftGemm *matmul);
void graft_gpu_matmul_with_epilogue(GraftGpu *gpu, const GraftGemm *matmul,
                                    const GraftGemmEpilogue *epilogue);

/* Tells builds apart. */
GraftDigest graft_gpu_digest_kernels(void);
