/* Turns a graph into instructions: each node in order, with forward nodes repeated where the
 * backward pass needs what was dropped. Inputs arrive first and outputs leave last, so that what
 * lies between is the same in every run, and a device can replay it. */
#include "plan/plan.h"

typedef struct {
  GraftPlan *plan;
  const GraftBackend *backend;
  int *holder; /* by tensor id: the buffer that has it now */
} Scheduler;

static int
add_buffer(Scheduler *self, const GraftTensor *tensor, gsize size)
{
  int index = graft_plan_add_buffer(self->plan, (GraftBuffer){.tensor = tensor, .size = size});
  if (tensor != NULL)
    self->holder[tensor->id] = index;
  return index;
}

static void compute(Scheduler *self, const GraftNode *node);

/* The buffer that holds @tensor, after whatever it takes to get it there. */
static int
provide(Scheduler *self, const GraftTensor *tensor)
{
  if (self->holder[tensor->id] == GRAFT_NO_BUFFER)
    compute(self, tensor->producer);
  return self->holder[tensor->id];
}

static void
compute(Scheduler *self, const GraftNode *node)
{
  GraftInstruction instruction = graft_instruction_blank(GRAFT_COMPUTE, GRAFT_LANE_COMPUTE);
  gsize scratch = self->backend->scratch_size(self->backend, node);

  instruction.node = node;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (graft_lives_in_arena(node->in[i]))
      instruction.in[i] = provide(self, node->in[i]);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (graft_lives_in_arena(node->out[i]))
      instruction.out[i] = add_buffer(self, node->out[i], graft_bytes(node->out[i]));
  if (scratch > 0)
    instruction.scratch = add_buffer(self, NULL, scratch);
  g_array_append_val(self->plan->instructions, instruction);
}

static void
copy_ports(Scheduler *self, GraftAction action)
{
  const GPtrArray *tensors = self->plan->graph->tensors;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    GraftInstruction copy = graft_instruction_blank(action, GRAFT_LANE_COMPUTE);

    if (tensor->port == NULL || (tensor->role == GRAFT_ROLE_INPUT) != (action == GRAFT_UPLOAD))
      continue;
    if (action == GRAFT_UPLOAD)
      copy.out[0] = add_buffer(self, tensor, graft_bytes(tensor));
    else
      copy.in[0] = self->holder[id];
    g_array_append_val(self->plan->instructions, copy);
  }
}

/* Forgets every tensor that one of the first @blocks made for its own use. */
static void
drop_block_interiors(Scheduler *self, guint n_forward, guint blocks)
{
  const GraftGraph *graph = self->plan->graph;
  g_autofree gboolean *escapes = g_new0(gboolean, graph->tensors->len);

  for (guint n = 0; n < n_forward; n++) {
    const GraftNode *node = graph->nodes->pdata[n];

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      if (node->in[i] != NULL && node->in[i]->producer != NULL)
        escapes[node->in[i]->id] |= node->in[i]->producer->block != node->block;
  }
  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->producer != NULL && tensor->producer->block != 0 &&
        tensor->producer->block <= blocks && !escapes[id] && tensor->port == NULL)
      self->holder[id] = GRAFT_NO_BUFFER;
  }
}

void
graft_plan_schedule(GraftPlan *plan, const GraftBackend *backend, GraftPlanSettings settings)
{
  const GraftGraph *graph = plan->graph;
  g_autofree int *holder = g_new(int, graph->tensors->len);
  Scheduler self = {plan, backend, holder};
  gboolean backward = FALSE;

  for (guint id = 0; id < graph->tensors->len; id++)
    holder[id] = GRAFT_NO_BUFFER;

  copy_ports(&self, GRAFT_UPLOAD);
  for (guint n = 0; n < graph->nodes->len; n++) {
    const GraftNode *node = graph->nodes->pdata[n];

    if (node->backward && !backward)
      drop_block_interiors(&self, n, settings.recomputed_blocks);
    backward = node->backward;
    compute(&self, node);
  }
  copy_ports(&self, GRAFT_DOWNLOAD);
}
