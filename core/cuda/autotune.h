/* Where there are two ways to compute something, a card is timed on both. */
#pragma once

#include "cuda/cuda.h"

/* Of one operation: by Graft's own kernel, and by way of cuBLAS. */
typedef struct {
  double own, library;
} GraftContestSeconds;

/* The fast path that @contest tries. */
GraftCudaPath graft_contest_path(GraftContest contest);

/* @backend is left configured as the contest pleased. */
gboolean graft_contest_hold(GraftBackend *backend, GraftContest contest, GraftDataType precision,
                            guint paths, GraftContestSeconds *seconds, GError **error);
