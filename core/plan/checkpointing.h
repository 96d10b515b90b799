/* Gradient checkpointing: which results of the forward pass the backward pass still finds. */
#pragma once

#include "plan/plan.h"

typedef enum {
  GRAFT_FATE_KEPT,
  GRAFT_FATE_REPEATED,  /* it is dropped, and its operation runs again if it is needed */
  GRAFT_FATE_SET_ASIDE, /* a copy of it is kept, since the rest of its base is dropped */
} GraftFate;

/* By tensor id. All parts of a base are kept, or none. */
GraftFate *graft_checkpointing_decide(const GraftGraph *graph, GraftPlanSettings settings);
