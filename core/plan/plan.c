#include "plan/plan.h"

#include "base/array.h"

GraftPlan *
graft_plan_blank(GraftGraph *graph)
{
  GraftPlan *plan = g_new0(GraftPlan, 1);

  plan->graph = graph;
  plan->instructions = g_array_new(FALSE, FALSE, sizeof(GraftInstruction));
  plan->buffers = g_array_new(FALSE, FALSE, sizeof(GraftBuffer));
  plan->stashes = g_array_new(FALSE, FALSE, sizeof(GraftBuffer));
  plan->asides = g_ptr_array_new_with_free_func(g_free);
  return plan;
}

static void
put_in_order(GraftPlan *plan, const GraftBackend *backend, GraftPlanSettings settings)
{
  graft_graph_find_parts(plan->graph);
  graft_plan_schedule(plan, backend, settings);
  if (settings.offload_activations)
    graft_plan_offload_activations(plan);
}

GraftPlan *
graft_plan_new(GraftGraph *graph, const GraftBackend *backend, GraftPlanSettings settings,
               GError **error)
{
  g_autoptr(GraftPlan) plan = graft_plan_blank(graph);

  if (!graft_graph_check(graph, error))
    return NULL;
  put_in_order(plan, backend, settings);
  graft_plan_lay_out(plan);
  return graft_plan_verify(plan, backend, error) ? g_steal_pointer(&plan) : NULL;
}

GraftPlan *
graft_plan_estimate(GraftGraph *graph, const GraftBackend *backend, GraftPlanSettings settings)
{
  GraftPlan *plan = graft_plan_blank(graph);

  put_in_order(plan, backend, settings);
  plan->arena_size = graft_plan_peak(plan);
  return plan;
}

void
graft_plan_free(GraftPlan *plan)
{
  graft_graph_unref(plan->graph);
  g_array_unref(plan->instructions);
  g_array_unref(plan->buffers);
  g_array_unref(plan->stashes);
  g_ptr_array_unref(plan->asides);
  g_free(plan);
}

guint64
graft_plan_frozen_bytes(const GraftPlan *plan)
{
  guint64 bytes = 0;

  GRAFT_FOR_EACH (const GraftTensor, tensor, plan->graph->tensors)
    bytes += graft_is_frozen(tensor) ? graft_bytes(tensor) : 0;
  return bytes;
}

/* The engine keeps a second copy of the instructions, with the copies among them. */
guint64
graft_plan_bookkeeping_bytes(const GraftPlan *plan)
{
  return plan->graph->tensors->len * (sizeof(GraftTensor) + 64) +
         plan->graph->nodes->len * sizeof(GraftNode) +
         2 * (plan->instructions->len * sizeof(GraftInstruction) +
              plan->buffers->len * sizeof(GraftBuffer));
}

GraftInstruction
graft_instruction_blank(GraftAction action, GraftStream stream)
{
  GraftInstruction instruction = {action, stream, .scratch = GRAFT_NO_BUFFER};

  for (int i = 0; i < GRAFT_N_OPERANDS; i++)
    instruction.buffers[i] = GRAFT_NO_BUFFER;
  return instruction;
}

int
graft_plan_add_buffer(GraftPlan *plan, GraftBuffer buffer)
{
  g_array_append_val(plan->buffers, buffer);
  return (int) plan->buffers->len - 1;
}

int
graft_plan_record_event(GraftPlan *plan, GraftStream stream)
{
  GraftInstruction event = graft_instruction_blank(GRAFT_RECORD_EVENT, stream);

  event.index = plan->n_events++;
  g_array_append_val(plan->instructions, event);
  return event.index;
}

void
graft_plan_wait_event(GraftPlan *plan, GraftStream stream, int event, int in_use)
{
  GraftInstruction wait = graft_instruction_blank(GRAFT_WAIT_EVENT, stream);

  wait.index = event;
  wait.source = in_use;
  g_array_append_val(plan->instructions, wait);
}
