/* Plans graphs and runs them on one device, whatever networks they were recorded from. All are
 * planned first, so that their memory is known before any is allocated. */
#pragma once

#include "base/mapping-guard.h"
#include "networks/network.h"
#include "plan/engine.h"

typedef struct {
  GraftBackend *backend;
  GraftEngine *engine;
  GPtrArray *plans;
  GraftMappingGuard *guard; /* of the networks' files */
} GraftRunner;

/* It borrows @backend. @n_parameters is the number of trained values, or 0. */
GraftRunner *graft_runner_new(GraftBackend *backend, gint64 n_parameters);
void graft_runner_free(GraftRunner *runner);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRunner, graft_runner_free)

/* Takes @graph, and owns the plan. @entry says its stage and whether it repeats. */
const GraftPlan *graft_runner_plan(GraftRunner *runner, GraftGraph *graph,
                                   GraftPlanSettings settings, GraftEntry entry, GError **error);
void graft_runner_drop(GraftRunner *runner, const GraftPlan *plan);

/* Allocates the device's memory. The plans use these @networks, a list that ends with NULL. */
gboolean graft_runner_start(GraftRunner *runner, GraftNetwork *const *networks,
                            GraftOffload offload, const GraftProgress *progress, GError **error);

/* Queues @plan, and fills its derived inputs from @conditions. @ports has the others. */
gboolean graft_runner_submit(GraftRunner *runner, const GraftPlan *plan, GraftConditions conditions,
                             const GraftPort *ports, GCancellable *cancellable, GError **error);

/* Fails if a network's file has changed since the start, which spoils all that was computed since
 * the last check. Waiting for the device includes this. */
gboolean graft_runner_check_files(const GraftRunner *runner, GError **error);
gboolean graft_runner_wait(GraftRunner *runner, GError **error);
