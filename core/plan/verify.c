/* Checks a plan by simulating it on shadow memories of the arena and the stash, with a clock for
 * each stream. It shares no reasoning with the planner: it knows nothing of lifetimes, only what
 * each instruction reads, writes and waits for. */
#include "graph/area.h"
#include "graph/int8.h"
#include "plan/part-tracker.h"
#include "plan/shadow-memory.h"

typedef struct {
  const GraftPlan *plan;
  const GraftBackend *backend;
  GraftShadowMemory *device, *host;
  GraftPartTracker *parts;
  GraftClock *events; /* all zeros until they are made */
  gboolean *computed; /* by tensor id */
  gboolean *returned; /* by tensor id */
  GraftClock clocks[GRAFT_N_STREAMS];
  GraftStream stream; /* of the instruction in hand */
  gint64 rounded;     /* elements of the rounded slot that follow the masters */
} Verifier;

typedef enum { READ, WRITE } Access;

static gboolean
overlap(const GraftBuffer *a, const GraftBuffer *b)
{
  return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

/* These return what is wrong, or NULL. */

static const char *
simulate_access(Verifier *self, Access access, int index, const GraftTensor *tensor, gsize size)
{
  if (index < 0 || index >= (int) self->plan->buffers->len)
    return "an operand has no buffer";

  const GraftBuffer *buffer = graft_plan_buffer(self->plan, index);
  if (buffer->tensor != tensor || buffer->size != size)
    return "a buffer has the wrong tensor or size";
  return (access == WRITE ? graft_shadow_write : graft_shadow_read)(
    self->device, buffer, self->stream, &self->clocks[self->stream]);
}

static const char *
simulate_read_tensor(Verifier *self, int index, const GraftTensor *tensor)
{
  const GraftTensor *base = graft_base(tensor);
  const char *fault = simulate_access(self, READ, index, base, graft_bytes(base));

  return fault != NULL || graft_part_tracker_holds(self->parts, tensor, index)
           ? fault
           : "a part has not been written, or has been overwritten";
}

static const char *
simulate_write_tensor(Verifier *self, int index, const GraftTensor *tensor)
{
  const GraftTensor *base = graft_base(tensor);

  if (base->role != GRAFT_ROLE_COMPUTED)
    return "an input or a frozen weight is written";
  if (base != tensor)
    graft_part_tracker_write(self->parts, tensor, index,
                             simulate_access(self, READ, index, base, graft_bytes(base)) == NULL);
  return simulate_access(self, WRITE, index, base, graft_bytes(base));
}

/* From its buffer or its resident copy, where it must be @packed or not. */
static const char *
simulate_read_weight(Verifier *self, int index, const GraftTensor *weight, gboolean packed)
{
  const GraftBuffer *place = index != GRAFT_NO_BUFFER
                               ? graft_plan_buffer(self->plan, index)
                               : graft_plan_find_resident(self->plan, weight);

  if (place == NULL)
    return "a weight is not on the device";
  if (place->packed != packed)
    return "a weight is in the wrong form";
  return index != GRAFT_NO_BUFFER ? simulate_access(self, READ, index, weight, place->size) : NULL;
}

/* Whether operand @written keeps clear of an earlier one, or takes its very place by right. */
static gboolean
are_apart(const GraftPlan *plan, const GraftInstruction *instruction, int written, int other)
{
  const GraftBuffer *a = graft_plan_buffer(plan, instruction->buffers[written]),
                    *b = graft_plan_buffer(plan, instruction->buffers[other]);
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
                 : a->offset == b->offset && x->base == NULL && y->base == NULL);
}

static gboolean
writes_are_apart(const GraftPlan *plan, const GraftInstruction *instruction)
{
  for (int written = GRAFT_MAX_INPUTS; written <= GRAFT_N_OPERANDS; written++)
    for (int other = 0; other < written && instruction->buffers[written] != GRAFT_NO_BUFFER;
         other++)
      if (instruction->buffers[other] != GRAFT_NO_BUFFER &&
          !are_apart(plan, instruction, written, other))
        return FALSE;
  return TRUE;
}

/* The only operation that a plan may add to its graph's: a copy between two forms of one tensor. */
static gboolean
copies_whole(const GraftNode *node)
{
  const GraftTensor *x = node->in[SLICE_X], *y = node->result;

  return node->op == GRAFT_OP_SLICE && node->params.slice.first == 0 &&
         node->params.slice.rows == graft_rows(y) && x->id == y->id && x->type == y->type &&
         graft_shape_equal(x->shape, y->shape);
}

static gboolean
is_of_the_optimizer(GraftOp op)
{
  return op >= GRAFT_OP_AVERAGE && op <= GRAFT_OP_AVERAGE + GRAFT_N_OPTIMIZERS;
}

static const char *
simulate_result(Verifier *self, const GraftInstruction *instruction, int index)
{
  const GraftTensor *result = instruction->node->out[index];
  gboolean repeated = self->computed[result->id];

  self->computed[result->id] = TRUE;
  if (result->producer != instruction->node && !copies_whole(instruction->node))
    return "a tensor is written by another operation than its own";
  if (result->role == GRAFT_ROLE_COMPUTED)
    return simulate_write_tensor(self, instruction->out[index], result);
  if (result->role != GRAFT_ROLE_PARAMETER)
    return "an input or a frozen weight is written";
  if ((result->slot == GRAFT_SLOT_KV_CACHE) != (instruction->node->op == GRAFT_OP_INDEX_COPY))
    return "the KV cache is mixed up with another slot";
  if (result->slot != GRAFT_SLOT_KV_CACHE && result->slot != GRAFT_SLOT_GRADIENTS &&
      result->slot != GRAFT_SLOT_ROUNDED && !is_of_the_optimizer(instruction->node->op))
    return "something other than the optimizer writes its state";
  if (result->slot == GRAFT_SLOT_ROUNDED || result->slot == GRAFT_SLOT_MASTERS)
    self->rounded = result->slot == GRAFT_SLOT_ROUNDED ? graft_elements(result) : 0;
  return repeated ? "the parameter buffer is updated twice" : NULL;
}

static gboolean
is_stale(const Verifier *self, const GraftTensor *tensor)
{
  return tensor != NULL && tensor->role == GRAFT_ROLE_PARAMETER &&
         tensor->slot == GRAFT_SLOT_ROUNDED &&
         tensor->offset + graft_elements(tensor) > self->rounded;
}

static const char *
simulate_compute(Verifier *self, const GraftInstruction *instruction)
{
  const GraftNode *node = instruction->node;
  gsize scratch = self->backend->scratch_size(self->backend, node);
  const char *fault = NULL;

  for (int i = 0; i < GRAFT_MAX_INPUTS && fault == NULL; i++) {
    if (graft_lives_in_arena(node->in[i]))
      fault = simulate_read_tensor(self, instruction->in[i], node->in[i]);
    else if (graft_is_frozen(node->in[i]) && self->plan->weight_sets[0] != NULL)
      fault = simulate_read_weight(self, instruction->in[i], node->in[i],
                                   graft_reads_packed(node, i) &&
                                     graft_must_unpack(self->backend, node->in[i]));
    else if (is_stale(self, node->in[i]))
      fault = "the masters are used before they are rounded";
  }
  if (fault == NULL && scratch > 0)
    fault = simulate_access(self, WRITE, instruction->scratch, NULL, scratch);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && fault == NULL && node->out[i] != NULL; i++)
    fault = simulate_result(self, instruction, i);
  if (fault == NULL && !writes_are_apart(self->plan, instruction))
    fault = "a result overlaps another operand";
  return fault;
}

static const char *
simulate_port(Verifier *self, const GraftInstruction *instruction)
{
  gboolean upload = instruction->action == GRAFT_UPLOAD;
  int index = upload ? instruction->target : instruction->source;
  const GraftTensor *tensor = graft_plan_buffer(self->plan, index)->tensor;

  if (tensor == NULL || tensor->port == NULL || upload != (tensor->role == GRAFT_ROLE_INPUT))
    return "a copy has no port";
  self->returned[tensor->id] = !upload;
  return simulate_access(self, upload ? WRITE : READ, index, tensor, graft_bytes(tensor));
}

static const char *
simulate_weight(Verifier *self, const GraftInstruction *instruction)
{
  const GraftBuffer *to = graft_plan_buffer(self->plan, instruction->target);
  const GraftTensor *weight = to->tensor;
  gboolean fetch = instruction->action == GRAFT_FETCH;

  if (!graft_is_frozen(weight) || to->packed != (fetch && graft_must_unpack(self->backend, weight)))
    return "a weight is in the wrong form";
  if (!writes_are_apart(self->plan, instruction))
    return "a result overlaps another operand";

  const char *fault = fetch ? NULL : simulate_read_weight(self, instruction->source, weight, TRUE);
  return fault != NULL ? fault
                       : simulate_access(self, WRITE, instruction->target, weight,
                                         fetch ? graft_bytes(weight) : graft_working_bytes(weight));
}

static const char *
simulate_stash(Verifier *self, const GraftInstruction *instruction)
{
  const GraftBuffer *stash = &g_array_index(self->plan->stashes, GraftBuffer, instruction->index);
  gboolean offloads = instruction->action == GRAFT_OFFLOAD;
  const char *fault = (offloads ? graft_shadow_write : graft_shadow_read)(
    self->host, stash, self->stream, &self->clocks[self->stream]);

  if (stash->offset / GRAFT_PIN_CHUNK != (stash->offset + stash->size - 1) / GRAFT_PIN_CHUNK)
    return "a stash lies across two chunks";
  if (fault != NULL)
    return fault;
  int on_host = GRAFT_NO_BUFFER - 1 - instruction->index;
  graft_part_tracker_move(self->parts, stash->tensor, offloads ? instruction->source : on_host,
                          offloads ? on_host : instruction->target);
  return offloads ? simulate_access(self, READ, instruction->source, stash->tensor, stash->size)
                  : simulate_access(self, WRITE, instruction->target, stash->tensor, stash->size);
}

static const char *
simulate_wait(Verifier *self, const GraftClock *event)
{
  GraftClock *clock = &self->clocks[self->stream];

  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    clock->of[stream] = MAX(clock->of[stream], event->of[stream]);
  return event->of[GRAFT_STREAM_COMPUTE] == 0 ? "an event is waited for before it is recorded"
                                              : NULL;
}

static const char *
simulate(Verifier *self, const GraftInstruction *instruction)
{
  GraftStream stream = self->stream = instruction->stream;

  if (instruction->action == GRAFT_WAIT_EVENT)
    return simulate_wait(self, &self->events[instruction->index]);
  if (instruction->action == GRAFT_RECORD_EVENT) {
    self->events[instruction->index] = self->clocks[stream];
    return NULL;
  }

  self->clocks[stream].of[stream]++;
  switch (instruction->action) {
  case GRAFT_COMPUTE:
    return simulate_compute(self, instruction);
  case GRAFT_FETCH:
  case GRAFT_UNPACK:
    return simulate_weight(self, instruction);
  case GRAFT_OFFLOAD:
  case GRAFT_RESTORE:
    return simulate_stash(self, instruction);
  default:
    return simulate_port(self, instruction);
  }
}

static const char *
check_complete(const Verifier *self)
{
  const GPtrArray *tensors = self->plan->graph->tensors;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];

    if (tensor->producer != NULL && !self->computed[id] && !graft_node_is_free(tensor->producer))
      return "an operation never runs";
    if (tensor->producer != NULL && tensor->port != NULL && !self->returned[id])
      return "an output is never returned";
  }
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    if (self->clocks[GRAFT_STREAM_COMPUTE].of[stream] < self->clocks[stream].of[stream])
      return "a copy outlasts the plan";
  return NULL;
}

/* Uploads come first, and downloads last. */
static int
phase_of(const GraftInstruction *instruction)
{
  return instruction->action == GRAFT_UPLOAD ? 0 : instruction->action == GRAFT_DOWNLOAD ? 2 : 1;
}

gboolean
graft_plan_verify(const GraftPlan *plan, const GraftBackend *backend, GError **error)
{
  g_auto(GraftShadowMemory) device = graft_shadow_new(plan->arena_size),
                            host = graft_shadow_new(plan->stash_size);
  g_autofree GraftClock *events = g_new0(GraftClock, plan->n_events + 1);
  g_autofree gboolean *computed = g_new0(gboolean, plan->graph->tensors->len);
  g_autofree gboolean *returned = g_new0(gboolean, plan->graph->tensors->len);
  g_auto(GraftPartTracker) parts = graft_part_tracker_new(plan->graph);
  Verifier self = {plan, backend, &device, &host, &parts, events, computed, .returned = returned};
  const char *fault = NULL;
  guint time = 0;

  self.clocks[GRAFT_STREAM_COMPUTE].of[GRAFT_STREAM_COMPUTE] = 1; /* for the plans before */
  for (int phase = 0; fault == NULL && time < plan->instructions->len;) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time++);

    fault = phase_of(instruction) < phase ? "a copy is out of order" : simulate(&self, instruction);
    phase = phase_of(instruction);
  }
  if (fault == NULL)
    fault = check_complete(&self);
  if (fault != NULL)
    return graft_fail(error,
                      _("The memory plan is unsound at instruction %u: %s. This is a bug in Graft; "
                        "please report it."),
                      time, fault);
  return TRUE;
}
