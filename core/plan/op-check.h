/* An op check is a small training step around one operation, on random values. Its outcome on one
 * back end can be compared with that on another, or against a reference. */
#pragma once

#include "plan/engine.h"
#include "plan/op-check-graph.h"

/* The values follow from @seed. Frozen tensors are stored as @storage. */
GraftOpCheck *graft_op_check_run(const GraftOpCheckCase *test, GraftDataType precision,
                                 GraftDataType storage, guint64 seed, GraftBackend *backend,
                                 GError **error);
void graft_op_check_free(GraftOpCheck *check);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftOpCheck, graft_op_check_free)

/* The largest relative error of any output, gradient or state. Infinite if one is not a number. */
double graft_op_check_distance(const GraftOpCheck *check, const GraftOpCheck *reference);

/* The distance that rounding alone can explain. */
double graft_op_check_tolerance(GraftDataType precision);
