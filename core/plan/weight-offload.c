/* Brings each frozen weight to the operations that use it.
 *
 * One without a home passes through a ring. Its fetch stands just before its use, but waits only
 * for the last use of what it overwrites. So on the device the copies run as far ahead as the ring
 * has room, and a host that must stage them is held up as late as possible. Nothing is copied back.
 *
 * One that is packed is unpacked into an area after the ring, where it lasts for one operation.
 * Given two areas, such operations take turns at them. A weight with a home is then unpacked on a
 * stream of its own, from the moment that the operation with the turn before begins.
 */
#include "plan/plan.h"

#include "graph/int8.h"

typedef struct {
  int buffer;
  int freed; /* the event after its last use */
} Slot;

typedef struct {
  GraftPlan *plan;
  const GraftBackend *backend;
  gsize ring, ring_end, head; /* offsets in the arena */
  GArray *slots;              /* that the ring holds */
  int start,
    awaited; /* events of the compute stream: the first, and the last that was waited for */
  gsize area_size, area; /* 0 with one area; and where the next turn's lies, from the ring's end */
  int area_freed;        /* an event of the compute stream, after which nothing reads that area */
} Router;

static Slot *
find_slot(const Router *self, const GraftTensor *weight)
{
  for (guint i = self->slots->len; i-- > 0;)
    if (graft_plan_buffer(self->plan, g_array_index(self->slots, Slot, i).buffer)->tensor == weight)
      return &g_array_index(self->slots, Slot, i);
  return NULL;
}

/* Clears @size bytes at the head, and lets the weights' stream wait until they are free. */
static void
make_room(Router *self, gsize size)
{
  int freed = self->start;

  if (self->head + size > self->ring_end)
    self->head = self->ring;
  for (guint i = self->slots->len; i-- > 0;) {
    Slot slot = g_array_index(self->slots, Slot, i);
    const GraftBuffer *buffer = graft_plan_buffer(self->plan, slot.buffer);

    if (buffer->offset < self->head + size && self->head < buffer->offset + buffer->size) {
      freed = MAX(freed, slot.freed);
      g_array_remove_index(self->slots, i);
    }
  }
  if (freed > self->awaited)
    graft_plan_wait_event(self->plan, GRAFT_STREAM_WEIGHTS, self->awaited = freed, GRAFT_NO_BUFFER);
}

static gboolean
is_homeless(const Router *self, const GraftTensor *tensor)
{
  return graft_is_frozen(tensor) && graft_plan_find_home(self->plan, tensor) == NULL;
}

/* An operation's weights come together, so that one cannot push out another. */
static void
fetch_weights(Router *self, const GraftNode *node)
{
  gboolean missing = FALSE;
  gsize size = 0;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    if (is_homeless(self, node->in[i])) {
      missing |= find_slot(self, node->in[i]) == NULL;
      size += graft_align(graft_bytes(node->in[i]));
    }
  }
  if (!missing)
    return;

  make_room(self, size);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *weight = node->in[i];
    GraftInstruction fetch = graft_instruction_blank(GRAFT_FETCH, GRAFT_STREAM_WEIGHTS);

    if (!is_homeless(self, weight))
      continue;
    fetch.target =
      graft_plan_add_buffer(self->plan, (GraftBuffer){weight, self->head, graft_bytes(weight),
                                                      graft_must_unpack(self->backend, weight)});
    self->head += graft_align(graft_bytes(weight));
    g_array_append_vals(self->slots, &(Slot){.buffer = fetch.target}, 1);
    g_array_append_val(self->plan->instructions, fetch);
  }
  graft_plan_wait_event(self->plan, GRAFT_STREAM_COMPUTE,
                        graft_plan_record_event(self->plan, GRAFT_STREAM_WEIGHTS), GRAFT_NO_BUFFER);
}

/* @end is where the operation's other unpacked weights stop. */
static int
unpack(Router *self, const GraftTensor *weight, int from, gsize *end)
{
  gboolean ahead = self->area_size > 0 && from == GRAFT_NO_BUFFER;
  GraftStream stream = ahead ? GRAFT_STREAM_UNPACKING : GRAFT_STREAM_COMPUTE;
  GraftInstruction instruction = graft_instruction_blank(GRAFT_UNPACK, stream);

  instruction.source = from;
  instruction.target = graft_plan_add_buffer(
    self->plan, (GraftBuffer){weight, *end, graft_working_bytes(weight), FALSE});
  if (ahead)
    graft_plan_wait_event(self->plan, stream, self->area_freed, GRAFT_NO_BUFFER);
  g_array_append_val(self->plan->instructions, instruction);
  if (ahead)
    graft_plan_wait_event(self->plan, GRAFT_STREAM_COMPUTE,
                          graft_plan_record_event(self->plan, stream), GRAFT_NO_BUFFER);
  *end += graft_align(graft_working_bytes(weight));
  self->plan->arena_size = MAX(self->plan->arena_size, *end);
  return instruction.target;
}

static void
route_operation(Router *self, GraftInstruction instruction)
{
  Slot *in_use[GRAFT_MAX_INPUTS];
  int n_in_use = 0;
  gsize begin = self->ring_end + self->area, end = begin;

  fetch_weights(self, instruction.node);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *weight = instruction.node->in[i];

    if (!graft_is_frozen(weight))
      continue;

    const GraftBuffer *home = graft_plan_find_home(self->plan, weight);
    Slot *slot = home == NULL ? find_slot(self, weight) : NULL;

    instruction.in[i] = slot != NULL ? slot->buffer : GRAFT_NO_BUFFER;
    if (!graft_reads_packed(instruction.node, i) &&
        (home != NULL ? home : graft_plan_buffer(self->plan, instruction.in[i]))->packed) {
      instruction.in[i] = unpack(self, weight, instruction.in[i], &end);
      if (slot != NULL)
        slot->freed = graft_plan_record_event(self->plan, GRAFT_STREAM_COMPUTE);
    } else if (slot != NULL) {
      in_use[n_in_use++] = slot;
    }
  }
  if (self->area_size > 0 && end > begin) {
    self->area = self->area_size - self->area;
    self->area_freed = graft_plan_record_event(self->plan, GRAFT_STREAM_COMPUTE);
  }
  g_array_append_val(self->plan->instructions, instruction);
  for (int i = 0; i < n_in_use; i++)
    in_use[i]->freed = graft_plan_record_event(self->plan, GRAFT_STREAM_COMPUTE);
}

GraftPlan *
graft_plan_offload_weights(const GraftPlan *plan, const GraftBackend *backend,
                           const GraftWeightSet *one, const GraftWeightSet *other, gsize ring_size,
                           gsize area_size)
{
  GraftPlan *routed = graft_plan_blank(graft_graph_ref(plan->graph));
  g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(Slot));
  Router self = {routed,
                 backend,
                 .ring = plan->arena_size,
                 .ring_end = plan->arena_size + ring_size,
                 .head = plan->arena_size,
                 .slots = slots,
                 .start = -1,
                 .awaited = -1,
                 .area_size = area_size};

  g_array_append_vals(routed->buffers, plan->buffers->data, plan->buffers->len);
  g_array_append_vals(routed->stashes, plan->stashes->data, plan->stashes->len);
  routed->arena_size = self.ring_end;
  routed->stash_size = plan->stash_size;
  routed->n_events = plan->n_events;
  routed->residences[0] = one;
  routed->residences[1] = other;

  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    /* Until here, the plan before this one may still be using the ring and the areas. */
    if (instruction->action != GRAFT_UPLOAD && self.start < 0 && ring_size + area_size > 0)
      self.start = self.area_freed = graft_plan_record_event(routed, GRAFT_STREAM_COMPUTE);
    if (instruction->action == GRAFT_COMPUTE)
      route_operation(&self, *instruction);
    else
      g_array_append_vals(routed->instructions, instruction, 1);
  }
  return routed;
}
