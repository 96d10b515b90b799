#include "runtime/runner.h"

GraftRunner *
graft_runner_new(GraftBackend *backend, gint64 n_parameters)
{
  GraftRunner runner = {backend, graft_engine_new(backend, n_parameters),
                        g_ptr_array_new_with_free_func((GDestroyNotify) graft_plan_free),
                        graft_mapping_guard_new()};
  return g_memdup2(&runner, sizeof runner);
}

void
graft_runner_free(GraftRunner *runner)
{
  graft_engine_free(runner->engine);
  graft_mapping_guard_free(runner->guard);
  g_ptr_array_unref(runner->plans);
  g_free(runner);
}

const GraftPlan *
graft_runner_plan(GraftRunner *runner, GraftGraph *graph, GraftPlanSettings settings,
                  GraftEntry entry, GError **error)
{
  entry.plan = graft_plan_new(graph, runner->backend, settings, error);
  if (entry.plan != NULL) {
    g_ptr_array_add(runner->plans, (GraftPlan *) entry.plan);
    graft_engine_admit(runner->engine, entry);
  }
  return entry.plan;
}

void
graft_runner_drop(GraftRunner *runner, const GraftPlan *plan)
{
  graft_engine_dismiss(runner->engine, plan);
  g_ptr_array_remove_fast(runner->plans, (GraftPlan *) plan);
}

gboolean
graft_runner_start(GraftRunner *runner, GraftNetwork *const *networks, GraftOffload offload,
                   const GraftProgress *progress, GError **error)
{
  for (GraftNetwork *const *network = networks; *network != NULL; network++)
    if ((*network)->weights != NULL)
      graft_weights_guard((*network)->weights, runner->guard);
  if (!graft_engine_start(runner->engine, offload, progress, error))
    return FALSE;
  for (; runner->backend->map == NULL && *networks != NULL; networks++)
    graft_network_evict(*networks); /* the device has its own copy now */
  return TRUE;
}

gboolean
graft_runner_submit(GraftRunner *runner, const GraftPlan *plan, GraftConditions conditions,
                    const GraftPort *ports, GCancellable *cancellable, GError **error)
{
  g_autoptr(GArray) all = g_array_new(TRUE, TRUE, sizeof(GraftPort));
  g_autoptr(GPtrArray) derived = g_ptr_array_new_with_free_func(g_free);

  while (ports->name != NULL)
    g_array_append_vals(all, ports++, 1);
  for (guint id = 0; id < plan->graph->tensors->len; id++) {
    const GraftTensor *tensor = plan->graph->tensors->pdata[id];

    if (tensor->fill != NULL) {
      void *values = g_malloc(graft_bytes(tensor));

      graft_fill_derived(tensor, conditions, values);
      g_ptr_array_add(derived, values);
      g_array_append_vals(all, &(GraftPort){tensor->port, .input = values}, 1);
    }
  }
  return graft_engine_submit(runner->engine, plan, &g_array_index(all, GraftPort, 0), cancellable,
                             error);
}

gboolean
graft_runner_check_files(const GraftRunner *runner, GError **error)
{
  const char *path = graft_mapping_guard_find_changed(runner->guard);

  return path == NULL ||
         graft_fail(error,
                    _("“%s” was changed, or its disk went away, while the model was in use. Put "
                      "the file back as it was."),
                    path);
}

gboolean
graft_runner_wait(GraftRunner *runner, GError **error)
{
  return graft_engine_wait(runner->engine, error) && graft_runner_check_files(runner, error);
}
