/* Checks a plan by acting it out on a model of the arena. It shares no reasoning with the planner:
 * it knows nothing of lifetimes, only what each instruction reads and writes. */
#include "plan/plan.h"

typedef struct {
  const GraftPlan *plan;
  const GraftBackend *backend;
  GArray *intact;     /* GraftBuffer: what the arena holds now */
  gboolean *computed; /* by tensor id */
  gboolean *returned; /* by tensor id */
  gint64 rounded;     /* elements of the rounded plane that follow the masters */
} Arena;

static gboolean
overlap(const GraftBuffer *a, const GraftBuffer *b)
{
  return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

/* These return what is wrong, or NULL. */

static const char *
check_place(const Arena *arena, int index, const GraftTensor *tensor, gsize size)
{
  if (index < 0 || index >= (int) arena->plan->buffers->len)
    return "an operand has no buffer";

  const GraftBuffer *buffer = graft_plan_buffer(arena->plan, index);
  if (buffer->tensor != tensor || buffer->size != size)
    return "a buffer has the wrong tensor or size";
  if (buffer->offset % GRAFT_ALIGNMENT != 0)
    return "a buffer is misaligned";
  if (buffer->offset > arena->plan->arena_size || size > arena->plan->arena_size - buffer->offset)
    return "a buffer leaves the arena";
  return NULL;
}

static const char *
act_read(const Arena *arena, int index, const GraftTensor *tensor)
{
  const char *fault = check_place(arena, index, tensor, graft_bytes(tensor));

  if (fault != NULL)
    return fault;
  for (guint i = arena->intact->len; i-- > 0;) {
    const GraftBuffer *held = &g_array_index(arena->intact, GraftBuffer, i);

    if (held->tensor == tensor && held->offset == graft_plan_buffer(arena->plan, index)->offset)
      return NULL;
  }
  return "an operand has not arrived, or has been overwritten";
}

static const char *
act_write(Arena *arena, int index, const GraftTensor *tensor, gsize size)
{
  const char *fault = check_place(arena, index, tensor, size);

  if (fault != NULL)
    return fault;

  const GraftBuffer *buffer = graft_plan_buffer(arena->plan, index);
  for (guint i = arena->intact->len; i-- > 0;)
    if (overlap(buffer, &g_array_index(arena->intact, GraftBuffer, i)))
      g_array_remove_index_fast(arena->intact, i);
  g_array_append_vals(arena->intact, buffer, 1);
  return NULL;
}

/* Whether what one instruction writes keeps clear of all else that it touches. */
static gboolean
writes_are_apart(const GraftPlan *plan, const GraftInstruction *instruction)
{
  int written[GRAFT_MAX_OUTPUTS + 1] = {[GRAFT_MAX_OUTPUTS] = instruction->scratch};

  memcpy(written, instruction->out, sizeof instruction->out);
  for (int w = 0; w <= GRAFT_MAX_OUTPUTS; w++) {
    if (written[w] == GRAFT_NO_BUFFER)
      continue;

    const GraftBuffer *buffer = graft_plan_buffer(plan, written[w]);
    for (int earlier = 0; earlier < w; earlier++)
      if (written[earlier] != GRAFT_NO_BUFFER &&
          overlap(buffer, graft_plan_buffer(plan, written[earlier])))
        return FALSE;
    for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
      if (instruction->in[i] == GRAFT_NO_BUFFER)
        continue;

      const GraftBuffer *input = graft_plan_buffer(plan, instruction->in[i]);
      gboolean in_place =
        w == 0 && input->offset == buffer->offset && graft_node_may_overwrite(instruction->node, i);
      if (overlap(buffer, input) && !in_place)
        return FALSE;
    }
  }
  return TRUE;
}

static const char *
act_result(Arena *arena, const GraftInstruction *instruction, int index)
{
  const GraftTensor *result = instruction->node->out[index];
  gboolean repeated = arena->computed[result->id];

  arena->computed[result->id] = TRUE;
  if (result->role == GRAFT_ROLE_COMPUTED)
    return act_write(arena, instruction->out[index], result, graft_bytes(result));
  if (result->role != GRAFT_ROLE_BANKED)
    return "an input or a frozen weight is written";
  if (result->plane != GRAFT_PLANE_GRADIENTS && result->plane != GRAFT_PLANE_ROUNDED &&
      instruction->node->op != GRAFT_OP_ADAMW)
    return "something other than the optimiser writes its state";
  if (result->plane == GRAFT_PLANE_ROUNDED || result->plane == GRAFT_PLANE_MASTERS)
    arena->rounded = result->plane == GRAFT_PLANE_ROUNDED ? graft_elements(result) : 0;
  return repeated ? "the bank is updated twice" : NULL;
}

static gboolean
is_stale(const Arena *arena, const GraftTensor *tensor)
{
  return tensor != NULL && tensor->role == GRAFT_ROLE_BANKED &&
         tensor->plane == GRAFT_PLANE_ROUNDED &&
         tensor->offset + graft_elements(tensor) > arena->rounded;
}

static const char *
act_compute(Arena *arena, const GraftInstruction *instruction)
{
  const GraftNode *node = instruction->node;
  gsize scratch = arena->backend->scratch_size(arena->backend, node);
  const char *fault = NULL;

  for (int i = 0; i < GRAFT_MAX_INPUTS && fault == NULL; i++) {
    if (graft_lives_in_arena(node->in[i]))
      fault = act_read(arena, instruction->in[i], node->in[i]);
    else if (is_stale(arena, node->in[i]))
      fault = "the masters are used before they are rounded";
  }
  if (fault == NULL && scratch > 0)
    fault = act_write(arena, instruction->scratch, NULL, scratch);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && fault == NULL && node->out[i] != NULL; i++)
    fault = act_result(arena, instruction, i);
  if (fault == NULL && !writes_are_apart(arena->plan, instruction))
    fault = "a result overlaps another operand";
  return fault;
}

static const char *
act(Arena *arena, const GraftInstruction *instruction)
{
  if (instruction->action == GRAFT_COMPUTE)
    return act_compute(arena, instruction);

  gboolean upload = instruction->action == GRAFT_UPLOAD;
  int index = upload ? instruction->out[0] : instruction->in[0];
  const GraftTensor *tensor = graft_plan_buffer(arena->plan, index)->tensor;

  if (tensor == NULL || tensor->port == NULL || upload != (tensor->role == GRAFT_ROLE_INPUT))
    return "a copy has no port";
  arena->returned[tensor->id] = !upload;
  return upload ? act_write(arena, index, tensor, graft_bytes(tensor))
                : act_read(arena, index, tensor);
}

static const char *
check_complete(const Arena *arena)
{
  const GPtrArray *tensors = arena->plan->graph->tensors;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];

    if (tensor->producer != NULL && !arena->computed[id])
      return "an operation never runs";
    if (tensor->producer != NULL && tensor->port != NULL && !arena->returned[id])
      return "an output is never returned";
  }
  return NULL;
}

gboolean
graft_plan_verify(const GraftPlan *plan, const GraftBackend *backend, GError **error)
{
  g_autoptr(GArray) intact = g_array_new(FALSE, FALSE, sizeof(GraftBuffer));
  g_autofree gboolean *computed = g_new0(gboolean, plan->graph->tensors->len);
  g_autofree gboolean *returned = g_new0(gboolean, plan->graph->tensors->len);
  Arena arena = {plan, backend, intact, computed, returned, 0};
  const char *fault = NULL;
  guint time = 0;

  for (GraftAction reached = GRAFT_UPLOAD; fault == NULL && time < plan->instructions->len;) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time++);

    fault = instruction->action < reached ? "a copy is out of turn" : act(&arena, instruction);
    reached = instruction->action;
  }
  if (fault == NULL)
    fault = check_complete(&arena);
  if (fault != NULL)
    return graft_fail(error,
                      _("The memory plan is unsound at instruction %u: %s. This is a bug in Graft; "
                        "please report it."),
                      time, fault);
  return TRUE;
}
