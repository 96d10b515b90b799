/* Turns a graph into instructions: each node in order, with forward nodes repeated where the
 * backward pass needs what was dropped. Inputs arrive first and outputs leave last, so that what
 * lies between is the same in every run, and a device can replay it. */
#include "graph/operands.h"
#include "plan/checkpointing.h"

typedef struct {
  GraftPlan *plan;
  const GraftBackend *backend;
  int *holder; /* by tensor id: the buffer that has it now */
  int *bases;  /* the same for the graph's bases, each of which has the id of one of its parts */
  GraftFate *fates; /* by tensor id, once the forward pass is over */
} Scheduler;

static int
add_buffer(Scheduler *self, const GraftTensor *tensor, gsize size)
{
  int index = graft_plan_add_buffer(self->plan, (GraftBuffer){.tensor = tensor, .size = size});
  if (tensor != NULL)
    self->holder[tensor->id] = index;
  return index;
}

/* The first part to be written opens its base's buffer. */
static int
add_result(Scheduler *self, const GraftTensor *tensor)
{
  const GraftTensor *base = tensor->base;

  if (base == NULL)
    return add_buffer(self, tensor, graft_bytes(tensor));
  if (self->bases[base->id] == GRAFT_NO_BUFFER)
    self->bases[base->id] =
      graft_plan_add_buffer(self->plan, (GraftBuffer){.tensor = base, .size = graft_bytes(base)});
  return self->holder[tensor->id] = self->bases[base->id];
}

/* Gives @instruction its scratch, and makes it the one at @time. */
static void
insert(Scheduler *self, guint time, GraftInstruction instruction)
{
  gsize scratch = self->backend->scratch_size(self->backend, instruction.node);

  if (scratch > 0)
    instruction.scratch = add_buffer(self, NULL, scratch);
  g_array_insert_val(self->plan->instructions, time, instruction);
}

/* The instruction that copies all of @x, which buffer @from holds, to @y in buffer @to. */
static GraftInstruction
copy_part(GraftPlan *plan, GraftTensor *x, int from, GraftTensor *y, int to)
{
  GraftInstruction instruction = graft_instruction_blank(GRAFT_COMPUTE, GRAFT_STREAM_COMPUTE);
  GraftNode node = {GRAFT_OP_SLICE, .params.slice.rows = graft_rows(x), .in = {x}, .out = {y},
                    .block = x->producer->block};
  GraftNode *owned = g_memdup2(&node, sizeof node);

  g_ptr_array_add(plan->asides, owned);
  instruction.node = owned;
  instruction.in[SLICE_X] = from;
  instruction.out[RESULT] = to;
  return instruction;
}

/* Copies @part out of its base as soon as it is computed, and into a new one now. Every operation
 * thus sees the pitch that it would see anyway. The copy has the id of its original. */
static void
set_aside(Scheduler *self, GraftTensor *part)
{
  GraftPlan *plan = self->plan;
  GraftTensor *aside = g_memdup2(part, sizeof *part);
  int buffer = graft_plan_add_buffer(plan, (GraftBuffer){aside, .size = graft_bytes(aside)});
  guint time = 0;

  aside->base = NULL;
  aside->corner = (GraftCorner){0};
  g_ptr_array_add(plan->asides, aside);
  while (graft_plan_instruction(plan, time)->node != part->producer)
    time++;
  insert(self, time + 1,
         copy_part(plan, part, graft_plan_instruction(plan, time)->out[RESULT], aside, buffer));
  insert(self, plan->instructions->len,
         copy_part(plan, aside, buffer, part, add_result(self, part)));
}

static void compute(Scheduler *self, const GraftNode *node);

/* The buffer that holds @tensor, after whatever it takes to get it there. */
static int
provide(Scheduler *self, GraftTensor *tensor)
{
  if (self->holder[tensor->id] != GRAFT_NO_BUFFER)
    return self->holder[tensor->id];
  if (self->fates != NULL && self->fates[tensor->id] == GRAFT_FATE_SET_ASIDE)
    set_aside(self, tensor);
  else
    compute(self, tensor->producer);
  return self->holder[tensor->id];
}

static void
compute(Scheduler *self, const GraftNode *node)
{
  GraftInstruction instruction = graft_instruction_blank(GRAFT_COMPUTE, GRAFT_STREAM_COMPUTE);
  instruction.node = node;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (graft_lives_in_arena(node->in[i]))
      instruction.in[i] = provide(self, node->in[i]);
  if (graft_node_is_free(node)) {
    self->holder[node->result->id] = instruction.in[SLICE_X];
    return;
  }
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (graft_lives_in_arena(node->out[i]))
      instruction.out[i] = add_result(self, node->out[i]);
  insert(self, self->plan->instructions->len, instruction);
}

static void
copy_ports(Scheduler *self, GraftAction action)
{
  const GPtrArray *tensors = self->plan->graph->tensors;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    GraftInstruction copy = graft_instruction_blank(action, GRAFT_STREAM_COMPUTE);

    if (tensor->port == NULL || (tensor->role == GRAFT_ROLE_INPUT) != (action == GRAFT_UPLOAD))
      continue;
    if (action == GRAFT_UPLOAD)
      copy.target = add_buffer(self, tensor, graft_bytes(tensor));
    else
      copy.source = self->holder[id];
    g_array_append_val(self->plan->instructions, copy);
  }
}

static void
end_forward_pass(Scheduler *self, GraftPlanSettings settings)
{
  const GPtrArray *tensors = self->plan->graph->tensors;

  self->fates = graft_checkpointing_decide(self->plan->graph, settings);
  for (guint id = 0; id < tensors->len; id++)
    if (self->fates[id] != GRAFT_FATE_KEPT)
      self->holder[id] = self->bases[graft_base(tensors->pdata[id])->id] = GRAFT_NO_BUFFER;
}

void
graft_plan_schedule(GraftPlan *plan, const GraftBackend *backend, GraftPlanSettings settings)
{
  const GraftGraph *graph = plan->graph;
  g_autofree int *holder = g_new(int, graph->tensors->len);
  g_autofree int *bases = g_new(int, graph->tensors->len);
  Scheduler self = {plan, backend, holder, bases, NULL};

  for (guint id = 0; id < graph->tensors->len; id++)
    holder[id] = bases[id] = GRAFT_NO_BUFFER;

  copy_ports(&self, GRAFT_UPLOAD);
  for (guint n = 0; n < graph->nodes->len; n++) {
    const GraftNode *node = graph->nodes->pdata[n];

    if (node->backward && self.fates == NULL)
      end_forward_pass(&self, settings);
    compute(&self, node);
  }
  copy_ports(&self, GRAFT_DOWNLOAD);
  g_free(self.fates);
}
