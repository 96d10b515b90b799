#include "plan/plan.h"

GraftPlan *
graft_plan_new(GraftGraph *graph, const GraftBackend *backend, GraftPlanSettings settings,
               GError **error)
{
  g_autoptr(GraftPlan) plan = g_new0(GraftPlan, 1);

  plan->graph = graph;
  plan->instructions = g_array_new(FALSE, FALSE, sizeof(GraftInstruction));
  plan->buffers = g_array_new(FALSE, FALSE, sizeof(GraftBuffer));
  if (!graft_graph_check(graph, error))
    return NULL;

  graft_plan_schedule(plan, backend, settings);
  graft_plan_lay_out(plan);
  return graft_plan_verify(plan, backend, error) ? g_steal_pointer(&plan) : NULL;
}

void
graft_plan_free(GraftPlan *plan)
{
  graft_graph_free(plan->graph);
  g_array_unref(plan->instructions);
  g_array_unref(plan->buffers);
  g_free(plan);
}
