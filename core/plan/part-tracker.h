/* For the verifier: what has been written into base tensors, which the shadow memory sees only as
 * units. */
#pragma once

#include "plan/plan.h"

typedef struct {
  struct GraftBaseContents *contents; /* by the base's id */
  guint count;
} GraftPartTracker;

GraftPartTracker graft_part_tracker_new(const GraftGraph *graph);
void graft_part_tracker_clear(GraftPartTracker *self);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftPartTracker, graft_part_tracker_clear)

/* A @place is a buffer's index, or any other number that tells it from those. Unless what was there
 * is @intact, @part is all that its base holds from now on. */
void graft_part_tracker_write(GraftPartTracker *self, const GraftTensor *part, int place,
                              gboolean intact);
void graft_part_tracker_move(GraftPartTracker *self, const GraftTensor *base, int from, int to);

/* Whether every element of @tensor has been written at @place, and none overwritten since. */
gboolean graft_part_tracker_holds(const GraftPartTracker *self, const GraftTensor *tensor,
                                  int place);
