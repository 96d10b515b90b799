/* Adds up the ranks' gradients: from GPU to GPU by NCCL, or else on the CPU. */
#pragma once

#include "train/distributed/process-group.h"
#include "train/event.h"
#include "train/setup/setup.h"

typedef struct GraftAllReduce GraftAllReduce;

/* Borrows all. The pipeline has started. */
GraftAllReduce *graft_all_reduce_new(GraftProcessGroup *group, const GraftSetup *setup,
                                     const GraftChannel *channel, GError **error);
void graft_all_reduce_free(GraftAllReduce *all_reduce);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftAllReduce, graft_all_reduce_free)

/* If all ranks agree to go on, the sum is in every parameter buffer for whatever is queued next. */
gboolean graft_all_reduce_gradients(GraftAllReduce *all_reduce, GError **error);
