/* What an operation's check is given, and what it leaves. */
#pragma once

#include "plan/plan.h"

typedef enum {
  GRAFT_CHECK_CAUSAL = 1 << 0,
  GRAFT_CHECK_RANGES = 1 << 1,
  GRAFT_CHECK_MASK = 1 << 2,
} GraftOpCheckMask;

typedef struct {
  GraftPlan *plan;
  GPtrArray *values; /* by tensor id: what goes in or comes out, in fp32 or int32; else NULL */
  gint64 n_parameters;
  float *slots[GRAFT_N_SLOTS]; /* those laid out as the masters are, as the step left them */
} GraftOpCheck;

/* With this seed a large tensor's values repeat, which is quicker and does for timing. */
#define GRAFT_QUICK_SEED G_MAXUINT64
