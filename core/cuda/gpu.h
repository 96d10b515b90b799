/* One GPU at work: its context, stream, kernels and cuBLAS handle. Work is queued, and the first
 * failure is kept until the next wait; what comes after a failure is not attempted. A GPU belongs
 * to the thread that opened it. */
#pragma once

#include "base/digest.h"
#include "base/file.h"
#include "cuda/arguments.h"
#include "cuda/system.h"

/* Device memory that a GPU takes for itself: cuBLAS's workspace, and a place where weights arrive
 * as they are stored. */
#define GRAFT_GPU_WORKSPACE (32 * GRAFT_MIB)
#define GRAFT_GPU_STAGING (8 * GRAFT_MIB)

typedef struct GraftGpu GraftGpu;

/* Takes the GPU's context and nothing else, which is enough to ask for its free memory. */
GraftGpu *graft_gpu_open(const GraftCudaSystem *system, int index, GError **error);
gboolean graft_gpu_prepare(GraftGpu *gpu, GError **error);
void graft_gpu_free(GraftGpu *gpu);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftGpu, graft_gpu_free)

gboolean graft_gpu_wait(GraftGpu *gpu, GError **error);

gboolean graft_gpu_measure_memory(GraftGpu *gpu, guint64 *free_bytes, GError **error);
GraftCuStream graft_gpu_stream(const GraftGpu *gpu); /* of the compute stream */
guint64 graft_gpu_staging(const GraftGpu *gpu);
gboolean graft_gpu_allocate(GraftGpu *gpu, gsize size, guint64 *address, GError **error);
void graft_gpu_release(GraftGpu *gpu, guint64 address);

void graft_gpu_upload(GraftGpu *gpu, guint64 to, const void *from, gsize size);
void graft_gpu_download(GraftGpu *gpu, void *to, guint64 from, gsize size);
void graft_gpu_clear(GraftGpu *gpu, guint64 address, gsize size);

/* As in GraftBackend. The driver stages what is not pinned, and holds up the host meanwhile. */
void graft_gpu_send(GraftGpu *gpu, GraftStream stream, guint64 to, const void *from, gsize size);
void graft_gpu_receive(GraftGpu *gpu, GraftStream stream, void *to, guint64 from, gsize size);
void graft_gpu_reserve_events(GraftGpu *gpu, int count);
void graft_gpu_record_event(GraftGpu *gpu, GraftStream stream, int event);
void graft_gpu_wait_event(GraftGpu *gpu, GraftStream stream, int event);
void *graft_gpu_pin(GraftGpu *gpu, gsize size);
void graft_gpu_unpin(GraftGpu *gpu, void *memory);

/* Reading waits, and gives the time that the work queued since the start took on the GPU. */
void graft_gpu_start_clock(GraftGpu *gpu);
gboolean graft_gpu_read_clock(GraftGpu *gpu, double *seconds, GError **error);

typedef struct {
  gint64 x, y, z;
} GraftGrid;

void graft_gpu_launch(GraftGpu *gpu, GraftStream stream, const char *kernel, GraftGrid grid,
                      int threads, const void *arguments);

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

void graft_gpu_matmul(GraftGpu *gpu, const GraftGemm *matmul);

/* Between these two, work is captured as a CUDA graph. That may fail without harm. */
gboolean graft_gpu_begin_capture(GraftGpu *gpu, GError **error);
GraftCuGraphExec graft_gpu_end_capture(GraftGpu *gpu, GError **error);
void graft_gpu_replay(GraftGpu *gpu, GraftCuGraphExec capture);
void graft_gpu_free_capture(GraftGpu *gpu, GraftCuGraphExec capture);

/* Tells builds apart. */
GraftDigest graft_gpu_digest_kernels(void);
