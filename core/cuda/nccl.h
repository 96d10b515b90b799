/* Sums between GPUs, by NVIDIA's NCCL, which is opened at run time. */
#pragma once

#include "cuda/cuda.h"
#include "cuda/nccl-api.h"

/* What NCCL takes of a GPU for its kernels and buffers. An estimate. */
#define GRAFT_NCCL_BYTES (512UL << 20)

typedef struct GraftNccl GraftNccl;

/* The library is the file that GRAFT_NCCL_LIBRARY names, or else in @folder, which may be NULL, or
 * in the system. */
GraftNccl *graft_nccl_open(GraftBackend *backend, const char *folder, GError **error);
void graft_nccl_free(GraftNccl *nccl);

/* One rank makes the id, and all join with it at the same time. */
gboolean graft_nccl_invite(GraftNccl *nccl, GraftNcclId *id, GError **error);
gboolean graft_nccl_join(GraftNccl *nccl, GraftNcclId id, int rank, int size, GError **error);

/* Queues on the compute stream the sum of every rank's @count floats, in place. */
gboolean graft_nccl_sum(GraftNccl *nccl, GraftDeviceAddress values, gsize count, GError **error);

/* From any thread: ends a sum that waits for a rank in vain. Its result is then rubbish. */
void graft_nccl_abort(GraftNccl *nccl);
