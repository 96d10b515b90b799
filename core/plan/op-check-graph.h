/* The graph of each kind of op check, and its random values. */
#pragma once

#include "plan/op-check-values.h"

typedef struct {
  const char *name;
  const char *kind; /* op-check-matmuls.c and op-check-layers.c list them, with their sizes */
  int sizes[7];
} GraftOpCheckCase;

/* Small cases that between them run every operation. The list ends with {0}. */
extern const GraftOpCheckCase graft_basic_op_checks[];

/* Gives the size of the parameter buffer. The masters are rounded first, which needs that size
 * beforehand. */
gint64 graft_op_check_record(GraftOpCheck *check, const GraftOpCheckCase *test, GraftGraph *graph,
                             GraftDataType storage, guint64 seed, gint64 n_parameters);
