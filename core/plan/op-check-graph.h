/* The graph of each kind of op check, and its random values. */
#pragma once

#include "plan/plan.h"

typedef enum {
  GRAFT_CHECK_CAUSAL = 1 << 0,
  GRAFT_CHECK_RANGES = 1 << 1,
  GRAFT_CHECK_MASK = 1 << 2,
} GraftOpCheckMask;

typedef struct {
  const char *name;
  const char *kind; /* op-check-graph.c lists them, each with the meaning of its sizes */
  int sizes[7];
} GraftOpCheckCase;

typedef struct {
  GraftPlan *plan;
  GPtrArray *values; /* by tensor id: what goes in or comes out, in fp32 or int32; else NULL */
  gint64 n_parameters;
  float *slots[GRAFT_N_SLOTS]; /* those laid out as the masters are, as the step left them */
} GraftOpCheck;

/* With this seed a large tensor's values repeat, which is quicker and does for timing. */
#define GRAFT_QUICK_SEED G_MAXUINT64

/* Small cases that between them run every operation. The list ends with {0}. */
extern const GraftOpCheckCase graft_basic_op_checks[];

/* Gives the size of the parameter buffer. The masters are rounded first, which needs that size
 * beforehand. */
gint64 graft_op_check_record(GraftOpCheck *check, const GraftOpCheckCase *test, GraftGraph *graph,
                             GraftDataType storage, guint64 seed, gint64 n_parameters);
