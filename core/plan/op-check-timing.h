/* Times the operation that an op check is about, on any back end. */
#pragma once

#include "plan/op-check.h"
#include "plan/profile.h"

/* For linear layers, LoRAs, convolutions, attention and norms. @timings are forward and backward.
 * Only one thread may call it at a time. */
gboolean graft_op_check_time(const GraftOpCheckCase *test, GraftDataType precision,
                             GraftBackend *backend, GraftCost timings[2], GError **error);
