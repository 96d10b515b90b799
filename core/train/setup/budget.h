/* Finds the fastest way to fit a run into its memory. The toggles that are not on auto bind it. */
#pragma once

#include "runtime/pipeline.h"

typedef struct {
  guint64 device; /* for all that the engine allocates */
  guint64 host;   /* for pinned weights and offloaded activations */
} GraftBudget;

/* Sets pipeline->offload for the plans that it has, and for that of @training unless it is NULL. */
void graft_budget_arrange(GraftPipeline *pipeline, const GraftEntry *training,
                          const GraftOptions *options, GraftBudget budget);

/* Also chooses pipeline->settings, and plans the @training works, the largest first, with them. If
 * nothing fits, the choice is the one that comes closest. All other work must be planned already.
 */
gboolean graft_budget_plan(GraftPipeline *pipeline, const GArray *training,
                           const GraftOptions *options, GraftBudget budget,
                           GCancellable *cancellable, GError **error);

/* Slows the link for those of @stage's weights that are not pinned, or even come from disk. */
GraftSpeeds graft_budget_speeds(const GraftStageMemory *stage, GraftSpeeds speeds);
