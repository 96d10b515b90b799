/* For the verifier: what has been written into the wholes, which the ledger sees only from outside.
 */
#pragma once

#include "plan/plan.h"

typedef struct {
  struct GraftStay *stays; /* by the whole's id */
  guint count;
} GraftOccupancy;

GraftOccupancy graft_occupancy_new(const GraftGraph *graph);
void graft_occupancy_clear(GraftOccupancy *self);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftOccupancy, graft_occupancy_clear)

/* A @place is a buffer's index, or any other number that tells it from those. Unless what was there
 * is @intact, @part is all that its whole holds from now on. */
void graft_occupancy_write(GraftOccupancy *self, const GraftTensor *part, int place,
                           gboolean intact);
void graft_occupancy_move(GraftOccupancy *self, const GraftTensor *whole, int from, int to);

/* Whether every element of @tensor has been written at @place, and none overwritten since. */
gboolean graft_occupancy_holds(const GraftOccupancy *self, const GraftTensor *tensor, int place);
