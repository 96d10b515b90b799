/* Where a run's work goes: a sum for each kind of operation, forward and backward. */
#pragma once

#include "plan/plan.h"

typedef struct {
  guint64 calls;
  double flops;
  double bytes;   /* of its operands and results */
  double seconds; /* 0 if it was only counted */
} GraftCost;

/* The kinds of work are the operations, and these. */
enum {
  GRAFT_PROFILE_START = GRAFT_N_OPS, /* of a matmul on a GPU, whose time includes it */
  GRAFT_PROFILE_UNPACK,
  GRAFT_PROFILE_KINDS,
};

typedef struct {
  GraftCost costs[GRAFT_PROFILE_KINDS][2];
} GraftProfile;

const char *graft_profile_name(int kind);

/* @instruction computes or unpacks. */
void graft_profile_add(GraftProfile *profile, const GraftBackend *backend, const GraftPlan *plan,
                       const GraftInstruction *instruction, double seconds);

/* Counts one pass through @plan, with all that it computes again. */
void graft_profile_count(GraftProfile *profile, const GraftBackend *backend, const GraftPlan *plan);
