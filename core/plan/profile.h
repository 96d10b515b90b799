/* Where a run's work goes: a sum for each kind of operation, forward and backward. */
#pragma once

#include "plan/plan.h"

typedef struct {
  guint64 calls;
  double flops;
  double bytes;   /* of its operands and results */
  double seconds; /* 0 if it was only counted */
} GraftCost;

typedef struct {
  GraftCost costs[GRAFT_N_OPS][2];
} GraftProfile;

void graft_profile_add(GraftProfile *profile, const GraftNode *node, double seconds);

/* Counts one pass through @plan, with all that it computes again. */
void graft_profile_count(GraftProfile *profile, const GraftPlan *plan);
