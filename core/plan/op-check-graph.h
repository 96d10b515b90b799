/* The graph of each kind of trial, and its random values. */
#pragma once

#include "plan/op-check.h"

/* Gives the size of the parameter buffer. The masters are rounded first, which needs that size
 * beforehand. */
gint64 graft_op_check_record(GraftOpCheck *check, const GraftOpCheckCase *test, GraftGraph *graph,
                             GraftDataType storage, guint64 seed, gint64 n_parameters);
