/* A model of how long a plan takes. It chooses among plans, and gives the first estimate of a
 * run. */
#pragma once

#include "plan/plan.h"

typedef struct {
  double seconds;
  double waiting;            /* of those, for copies */
  guint64 uploaded, fetched; /* bytes in all, and of weights */
} GraftTiming;

/* What an operation reads and writes, if it goes over each operand once. */
double graft_node_bytes(const GraftNode *node);

GraftTiming graft_plan_time(const GraftPlan *plan, GraftSpeeds speeds);
