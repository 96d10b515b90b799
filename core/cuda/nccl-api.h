/* The part of NCCL that Graft calls. tests/cuda/nccl-matches-header.c checks it against
 * NVIDIA's. */
#pragma once

#include "cuda/api.h"

typedef struct ncclComm *GraftNcclComm;

typedef struct {
  char bytes[128];
} GraftNcclId;

#define GRAFT_NCCL_CONSTANTS(X) X(ncclFloat32, 7) X(ncclSum, 0)

/* As the driver's calls. Two structs are never the same type, so the test puts in NVIDIA's Id. */
/* clang-format off */
// NOLINTBEGIN(*-macro-parentheses)
#define GRAFT_NCCL_CALLS(X, Id)                                                                    \
  X(ncclGetUniqueId, Id *)                                                                         \
  X(ncclCommInitRank, GraftNcclComm *, int, Id, int)                                               \
  X(ncclCommAbort, GraftNcclComm)                                                                  \
  X(ncclAllReduce, const void *, void *, size_t, unsigned, unsigned, GraftNcclComm, GraftCuStream)
// NOLINTEND(*-macro-parentheses)
/* clang-format on */

enum { GRAFT_NCCL_CONSTANTS(GRAFT_CU_CONSTANT) };

typedef struct {
  GRAFT_NCCL_CALLS(GRAFT_CU_MEMBER, GraftNcclId)
  const char *(*ncclGetErrorString)(unsigned);
} GraftNcclApi;
