/* Adds up the ranks' gradients: from card to card by NCCL, or else by way of the host. */
#pragma once

#include "train/distributed/process-group.h"
#include "train/event.h"

typedef struct GraftReducer GraftReducer;

/* Borrows all. The pipeline has started. */
GraftReducer *graft_reducer_new(GraftCrew *crew, const GraftSetup *setup,
                                const GraftChannel *channel, GError **error);
void graft_reducer_free(GraftReducer *reducer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftReducer, graft_reducer_free)

/* If all ranks agree to go on, the sum is in every bank for whatever is queued next. */
gboolean graft_reducer_sum(GraftReducer *reducer, GError **error);
