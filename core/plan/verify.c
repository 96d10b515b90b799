/* Checks a plan by acting it out on ledgers of the arena and the stash, with a clock for each
 * stream. It shares no reasoning with the planner: it knows nothing of lifetimes, only what each
 * instruction reads, writes and waits for. */
#include "graph/area.h"
#include "graph/int8.h"
#include "plan/ledger.h"
#include "plan/occupancy.h"

typedef struct {
  const GraftPlan *plan;
  const GraftBackend *backend;
  GraftLedger *device, *host;
  GraftOccupancy *occupancy;
  GraftClock clocks[GRAFT_N_STREAMS];
  GraftStream stream; /* of the instruction in hand */
  GraftClock *events; /* all zeros until they are made */
  gboolean *computed; /* by tensor id */
  gboolean *returned; /* by tensor id */
  gint64 rounded;     /* elements of the rounded slot that follow the masters */
} Arena;

static gboolean
overlap(const GraftBuffer *a, const GraftBuffer *b)
{
  return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

/* These return what is wrong, or NULL. */

static const char *
check_buffer(const Arena *arena, int index, const GraftTensor *tensor, gsize size)
{
  if (index < 0 || index >= (int) arena->plan->buffers->len)
    return "an operand has no buffer";

  const GraftBuffer *buffer = graft_plan_buffer(arena->plan, index);
  return buffer->tensor != tensor || buffer->size != size ? "a buffer has the wrong tensor or size"
                                                          : NULL;
}

static const char *
act_read(Arena *arena, int index, const GraftTensor *tensor, gsize size)
{
  const char *fault = check_buffer(arena, index, tensor, size);

  return fault != NULL ? fault
                       : graft_ledger_read(arena->device, graft_plan_buffer(arena->plan, index),
                                           arena->stream, &arena->clocks[arena->stream]);
}

static const char *
act_write(Arena *arena, int index, const GraftTensor *tensor, gsize size)
{
  const char *fault = check_buffer(arena, index, tensor, size);

  return fault != NULL ? fault
                       : graft_ledger_write(arena->device, graft_plan_buffer(arena->plan, index),
                                            arena->stream, &arena->clocks[arena->stream]);
}

static const char *
act_read_tensor(Arena *arena, int index, const GraftTensor *tensor)
{
  const GraftTensor *whole = graft_whole(tensor);
  const char *fault = act_read(arena, index, whole, graft_bytes(whole));

  return fault != NULL || graft_occupancy_holds(arena->occupancy, tensor, index)
           ? fault
           : "a part has not been written, or has been overwritten";
}

static const char *
act_write_tensor(Arena *arena, int index, const GraftTensor *tensor)
{
  const GraftTensor *whole = graft_whole(tensor);

  if (whole->role != GRAFT_ROLE_COMPUTED)
    return "an input or a frozen weight is written";
  if (whole != tensor)
    graft_occupancy_write(arena->occupancy, tensor, index,
                          act_read(arena, index, whole, graft_bytes(whole)) == NULL);
  return act_write(arena, index, whole, graft_bytes(whole));
}

/* From its buffer or its home, where it must be @packed or not. */
static const char *
act_read_weight(Arena *arena, int index, const GraftTensor *weight, gboolean packed)
{
  const GraftBuffer *place = index != GRAFT_NO_BUFFER ? graft_plan_buffer(arena->plan, index)
                                                      : graft_plan_find_home(arena->plan, weight);

  if (place == NULL)
    return "a weight is not on the device";
  if (place->packed != packed)
    return "a weight is in the wrong form";
  return index != GRAFT_NO_BUFFER ? act_read(arena, index, weight, place->size) : NULL;
}

/* As graft_node_operand() numbers them, and then the scratch. */
static int
buffer_of(const GraftInstruction *instruction, int operand)
{
  return operand < GRAFT_MAX_INPUTS   ? instruction->in[operand]
         : operand < GRAFT_N_OPERANDS ? instruction->out[operand - GRAFT_MAX_INPUTS]
                                      : instruction->scratch;
}

/* Whether operand @written keeps clear of an earlier one, or takes its very place by right. */
static gboolean
are_apart(const GraftPlan *plan, const GraftInstruction *instruction, int written, int other)
{
  const GraftBuffer *a = graft_plan_buffer(plan, buffer_of(instruction, written)),
                    *b = graft_plan_buffer(plan, buffer_of(instruction, other));
  const GraftNode *node = instruction->node;

  if (!overlap(a, b))
    return TRUE;
  if (node == NULL || written == GRAFT_N_OPERANDS)
    return FALSE;

  const GraftTensor *y = graft_node_operand(node, written), *x = graft_node_operand(node, other);
  if (a == b && !graft_areas_meet(graft_area(x), graft_area(y)))
    return TRUE;
  return written == GRAFT_MAX_INPUTS && graft_node_may_overwrite(node, other) &&
         (a == b ? graft_area_equal(graft_area(x), graft_area(y))
                 : a->offset == b->offset && x->whole == NULL && y->whole == NULL);
}

static gboolean
writes_are_apart(const GraftPlan *plan, const GraftInstruction *instruction)
{
  for (int written = GRAFT_MAX_INPUTS; written <= GRAFT_N_OPERANDS; written++)
    for (int other = 0; other < written && buffer_of(instruction, written) != GRAFT_NO_BUFFER;
         other++)
      if (buffer_of(instruction, other) != GRAFT_NO_BUFFER &&
          !are_apart(plan, instruction, written, other))
        return FALSE;
  return TRUE;
}

static const char *
act_result(Arena *arena, const GraftInstruction *instruction, int index)
{
  const GraftTensor *result = instruction->node->out[index];
  gboolean repeated = arena->computed[result->id];

  arena->computed[result->id] = TRUE;
  if (result->role == GRAFT_ROLE_COMPUTED)
    return act_write_tensor(arena, instruction->out[index], result);
  if (result->role != GRAFT_ROLE_PARAMETER)
    return "an input or a frozen weight is written";
  if (result->slot != GRAFT_SLOT_GRADIENTS && result->slot != GRAFT_SLOT_ROUNDED &&
      instruction->node->op < GRAFT_OP_AVERAGE)
    return "something other than the optimiser writes its state";
  if (result->slot == GRAFT_SLOT_ROUNDED || result->slot == GRAFT_SLOT_MASTERS)
    arena->rounded = result->slot == GRAFT_SLOT_ROUNDED ? graft_elements(result) : 0;
  return repeated ? "the bank is updated twice" : NULL;
}

static gboolean
is_stale(const Arena *arena, const GraftTensor *tensor)
{
  return tensor != NULL && tensor->role == GRAFT_ROLE_PARAMETER &&
         tensor->slot == GRAFT_SLOT_ROUNDED &&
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
      fault = act_read_tensor(arena, instruction->in[i], node->in[i]);
    else if (graft_is_frozen(node->in[i]) && arena->plan->residences[0] != NULL)
      fault = act_read_weight(arena, instruction->in[i], node->in[i],
                              graft_reads_packed(node, i) &&
                                graft_must_unpack(arena->backend, node->in[i]));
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
act_port(Arena *arena, const GraftInstruction *instruction)
{
  gboolean upload = instruction->action == GRAFT_UPLOAD;
  int index = upload ? instruction->target : instruction->source;
  const GraftTensor *tensor = graft_plan_buffer(arena->plan, index)->tensor;

  if (tensor == NULL || tensor->port == NULL || upload != (tensor->role == GRAFT_ROLE_INPUT))
    return "a copy has no port";
  arena->returned[tensor->id] = !upload;
  return (upload ? act_write : act_read)(arena, index, tensor, graft_bytes(tensor));
}

static const char *
act_weight(Arena *arena, const GraftInstruction *instruction)
{
  const GraftBuffer *to = graft_plan_buffer(arena->plan, instruction->target);
  const GraftTensor *weight = to->tensor;
  gboolean fetch = instruction->action == GRAFT_FETCH;

  if (!graft_is_frozen(weight) ||
      to->packed != (fetch && graft_must_unpack(arena->backend, weight)))
    return "a weight is in the wrong form";
  if (!writes_are_apart(arena->plan, instruction))
    return "a result overlaps another operand";

  const char *fault = fetch ? NULL : act_read_weight(arena, instruction->source, weight, TRUE);
  return fault != NULL ? fault
                       : act_write(arena, instruction->target, weight,
                                   fetch ? graft_bytes(weight) : graft_working_bytes(weight));
}

static const char *
act_stash(Arena *arena, const GraftInstruction *instruction)
{
  const GraftBuffer *stash = &g_array_index(arena->plan->stashes, GraftBuffer, instruction->index);
  gboolean spill = instruction->action == GRAFT_OFFLOAD;
  const char *fault = (spill ? graft_ledger_write : graft_ledger_read)(
    arena->host, stash, arena->stream, &arena->clocks[arena->stream]);

  if (stash->offset / GRAFT_PIN_PIECE != (stash->offset + stash->size - 1) / GRAFT_PIN_PIECE)
    return "a stash lies across two pieces";
  if (fault != NULL)
    return fault;
  int on_host = GRAFT_NO_BUFFER - 1 - instruction->index;
  graft_occupancy_move(arena->occupancy, stash->tensor, spill ? instruction->source : on_host,
                       spill ? on_host : instruction->target);
  return spill ? act_read(arena, instruction->source, stash->tensor, stash->size)
               : act_write(arena, instruction->target, stash->tensor, stash->size);
}

static const char *
act_wait(Arena *arena, const GraftClock *event)
{
  GraftClock *clock = &arena->clocks[arena->stream];

  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    clock->of[stream] = MAX(clock->of[stream], event->of[stream]);
  return event->of[GRAFT_STREAM_COMPUTE] == 0 ? "a mark is waited for before it is made" : NULL;
}

static const char *
act(Arena *arena, const GraftInstruction *instruction)
{
  GraftStream stream = arena->stream = instruction->stream;

  if (instruction->action == GRAFT_WAIT_EVENT)
    return act_wait(arena, &arena->events[instruction->index]);
  if (instruction->action == GRAFT_RECORD_EVENT) {
    arena->events[instruction->index] = arena->clocks[stream];
    return NULL;
  }

  arena->clocks[stream].of[stream]++;
  switch (instruction->action) {
  case GRAFT_COMPUTE:
    return act_compute(arena, instruction);
  case GRAFT_FETCH:
  case GRAFT_UNPACK:
    return act_weight(arena, instruction);
  case GRAFT_OFFLOAD:
  case GRAFT_RESTORE:
    return act_stash(arena, instruction);
  default:
    return act_port(arena, instruction);
  }
}

static const char *
check_complete(const Arena *arena)
{
  const GPtrArray *tensors = arena->plan->graph->tensors;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];

    if (tensor->producer != NULL && !arena->computed[id] && !graft_node_is_free(tensor->producer))
      return "an operation never runs";
    if (tensor->producer != NULL && tensor->port != NULL && !arena->returned[id])
      return "an output is never returned";
  }
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    if (arena->clocks[GRAFT_STREAM_COMPUTE].of[stream] < arena->clocks[stream].of[stream])
      return "a copy outlasts the plan";
  return NULL;
}

/* Uploads come first, and downloads last. */
static int
turn_of(const GraftInstruction *instruction)
{
  return instruction->action == GRAFT_UPLOAD ? 0 : instruction->action == GRAFT_DOWNLOAD ? 2 : 1;
}

gboolean
graft_plan_verify(const GraftPlan *plan, const GraftBackend *backend, GError **error)
{
  g_auto(GraftLedger) device = graft_ledger_new(plan->arena_size),
                      host = graft_ledger_new(plan->stash_size);
  g_autofree GraftClock *events = g_new0(GraftClock, plan->n_events + 1);
  g_autofree gboolean *computed = g_new0(gboolean, plan->graph->tensors->len);
  g_autofree gboolean *returned = g_new0(gboolean, plan->graph->tensors->len);
  g_auto(GraftOccupancy) occupancy = graft_occupancy_new(plan->graph);
  Arena arena = {plan,
                 backend,
                 &device,
                 &host,
                 &occupancy,
                 .events = events,
                 .computed = computed,
                 .returned = returned};
  const char *fault = NULL;
  guint time = 0;

  arena.clocks[GRAFT_STREAM_COMPUTE].of[GRAFT_STREAM_COMPUTE] = 1; /* for the plans before */
  for (int turn = 0; fault == NULL && time < plan->instructions->len;) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time++);

    fault = turn_of(instruction) < turn ? "a copy is out of turn" : act(&arena, instruction);
    turn = turn_of(instruction);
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
