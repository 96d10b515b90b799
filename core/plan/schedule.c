/* Turns a graph into instructions: each node in order, with forward nodes repeated where the
 * backward pass needs what was dropped. Inputs arrive first and outputs leave last, so that what
 * lies between is the same in every run, and a device can replay it. */
#include "graph/operands.h"
#include "plan/plan.h"

typedef struct {
  GraftPlan *plan;
  const GraftBackend *backend;
  int *holder; /* by tensor id: the buffer that has it now */
  int *bases;  /* the same for the graph's bases, each of which has the id of one of its parts */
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
  GraftInstruction instruction = graft_instruction_blank(GRAFT_COMPUTE, GRAFT_STREAM_COMPUTE);
  instruction.node = node;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (graft_lives_in_arena(node->in[i]))
      instruction.in[i] = provide(self, node->in[i]);
  if (graft_node_is_free(node)) {
    self->holder[node->result->id] = instruction.in[SLICE_X];
    return;
  }

  gsize scratch = self->backend->scratch_size(self->backend, node);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (graft_lives_in_arena(node->out[i]))
      instruction.out[i] = add_result(self, node->out[i]);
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

/* Over few keys, as over a text's, attention is too quick to be worth its memory. */
static gboolean
is_long_attention(const GraftNode *node)
{
  return node->op == GRAFT_OP_ATTENTION &&
         graft_tokens(node->in[ATTENTION_K]) >= graft_tokens(node->in[ATTENTION_Q]);
}

/* Marks, by the id of its base, each tensor that the backward pass is not to compute again. */
static void
find_kept(const GraftGraph *graph, guint n_forward, GraftPlanSettings settings, gboolean *kept)
{
  for (guint n = 0; n < n_forward; n++) {
    const GraftNode *node = graph->nodes->pdata[n];
    gboolean is_kept = node->block == 0 || node->block > settings.recomputed_blocks ||
                       (node->block <= settings.kept_attentions && is_long_attention(node));

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      if (node->in[i] != NULL)
        kept[graft_base(node->in[i])->id] |=
          node->in[i]->producer == NULL || node->in[i]->producer->block != node->block;
    for (int i = 0; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++)
      kept[graft_base(node->out[i])->id] |= is_kept || node->out[i]->port != NULL;
  }
}

/* Forgets every tensor that a recomputed block made for its own use. An operation's other results
 * stay with its first, which repeating it would write again. */
static void
drop_block_interiors(Scheduler *self, guint n_forward, GraftPlanSettings settings)
{
  const GraftGraph *graph = self->plan->graph;
  g_autofree gboolean *kept = g_new0(gboolean, graph->tensors->len);

  find_kept(graph, n_forward, settings, kept);
  for (guint n = 0; n < n_forward; n++) {
    GraftTensor *const *out = ((const GraftNode *) graph->nodes->pdata[n])->out;

    for (int i = 0; i < GRAFT_MAX_OUTPUTS && out[i] != NULL; i++) {
      guint base = graft_base(out[i])->id;

      if (!kept[base] && !kept[graft_base(out[RESULT])->id])
        self->holder[out[i]->id] = self->bases[base] = GRAFT_NO_BUFFER;
    }
  }
}

void
graft_plan_schedule(GraftPlan *plan, const GraftBackend *backend, GraftPlanSettings settings)
{
  const GraftGraph *graph = plan->graph;
  g_autofree int *holder = g_new(int, graph->tensors->len);
  g_autofree int *bases = g_new(int, graph->tensors->len);
  Scheduler self = {plan, backend, holder, bases};
  gboolean backward = FALSE;

  for (guint id = 0; id < graph->tensors->len; id++)
    holder[id] = bases[id] = GRAFT_NO_BUFFER;

  copy_ports(&self, GRAFT_UPLOAD);
  for (guint n = 0; n < graph->nodes->len; n++) {
    const GraftNode *node = graph->nodes->pdata[n];

    if (node->backward && !backward)
      drop_block_interiors(&self, n, settings);
    backward = node->backward;
    compute(&self, node);
  }
  copy_ports(&self, GRAFT_DOWNLOAD);
}
