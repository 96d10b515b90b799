/* Brings each frozen weight to the operations that use it.
 *
 * One that is not resident passes through a ring. Its fetch stands just before its use, but waits
 * only for the last use of what it overwrites. So on the device the copies run as far ahead as the
 * ring has room, and a host that must stage them is held up as late as possible. Nothing is copied
 * back.
 *
 * One that is packed is unpacked into an area after the ring, where it lasts for one operation.
 * Given two areas, such operations take turns at them. A resident weight is then unpacked on a
 * stream of its own, from the moment that the operation with the turn before begins. */
#include "plan/plan.h"

#include "graph/int8.h"

typedef struct {
  int buffer;
  int freed; /* the event after its last use */
} RingEntry;

typedef struct {
  GraftPlan *plan;
  const GraftBackend *backend;
  gsize ring, ring_end, head; /* offsets in the arena */
  GArray *entries;            /* that the ring holds */
  int start,
    awaited; /* events of the compute stream: the first, and the last that was waited for */
  gsize area_size, area; /* 0 with one area; and where the next turn's lies, from the ring's end */
  int area_freed;        /* an event of the compute stream, after which nothing reads that area */
} Streamer;

static RingEntry *
find_entry(const Streamer *self, const GraftTensor *weight)
{
  for (guint i = self->entries->len; i-- > 0;)
    if (graft_plan_buffer(self->plan, g_array_index(self->entries, RingEntry, i).buffer)->tensor ==
        weight)
      return &g_array_index(self->entries, RingEntry, i);
  return NULL;
}

/* Clears @size bytes at the head, and lets the weights' stream wait until they are free. */
static void
make_room(Streamer *self, gsize size)
{
  int freed = self->start;

  if (self->head + size > self->ring_end)
    self->head = self->ring;
  for (guint i = self->entries->len; i-- > 0;) {
    RingEntry entry = g_array_index(self->entries, RingEntry, i);
    const GraftBuffer *buffer = graft_plan_buffer(self->plan, entry.buffer);

    if (buffer->offset < self->head + size && self->head < buffer->offset + buffer->size) {
      freed = MAX(freed, entry.freed);
      g_array_remove_index(self->entries, i);
    }
  }
  if (freed > self->awaited)
    graft_plan_wait_event(self->plan, GRAFT_STREAM_WEIGHTS, self->awaited = freed, GRAFT_NO_BUFFER);
}

static gboolean
is_streamed(const Streamer *self, const GraftTensor *tensor)
{
  return graft_is_frozen(tensor) && graft_plan_find_resident(self->plan, tensor) == NULL;
}

/* An operation's weights come together, so that one cannot push out another. */
static void
fetch_weights(Streamer *self, const GraftNode *node)
{
  gboolean missing = FALSE;
  gsize size = 0;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    if (is_streamed(self, node->in[i])) {
      missing |= find_entry(self, node->in[i]) == NULL;
      size += graft_align(graft_bytes(node->in[i]));
    }
  }
  if (!missing)
    return;

  make_room(self, size);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *weight = node->in[i];
    GraftInstruction fetch = graft_instruction_blank(GRAFT_FETCH, GRAFT_STREAM_WEIGHTS);

    if (!is_streamed(self, weight))
      continue;
    fetch.target =
      graft_plan_add_buffer(self->plan, (GraftBuffer){weight, self->head, graft_bytes(weight),
                                                      graft_must_unpack(self->backend, weight)});
    self->head += graft_align(graft_bytes(weight));
    g_array_append_vals(self->entries, &(RingEntry){.buffer = fetch.target}, 1);
    g_array_append_val(self->plan->instructions, fetch);
  }
  graft_plan_wait_event(self->plan, GRAFT_STREAM_COMPUTE,
                        graft_plan_record_event(self->plan, GRAFT_STREAM_WEIGHTS), GRAFT_NO_BUFFER);
}

/* @end is where the operation's other unpacked weights stop. */
static int
unpack(Streamer *self, const GraftTensor *weight, int from, gsize *end)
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
bind_operation(Streamer *self, GraftInstruction instruction)
{
  RingEntry *in_use[GRAFT_MAX_INPUTS];
  int n_in_use = 0;
  gsize begin = self->ring_end + self->area, end = begin;

  fetch_weights(self, instruction.node);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *weight = instruction.node->in[i];

    if (!graft_is_frozen(weight))
      continue;

    const GraftBuffer *resident = graft_plan_find_resident(self->plan, weight);
    RingEntry *entry = resident == NULL ? find_entry(self, weight) : NULL;

    instruction.in[i] = entry != NULL ? entry->buffer : GRAFT_NO_BUFFER;
    if (!graft_reads_packed(instruction.node, i) &&
        (resident != NULL ? resident : graft_plan_buffer(self->plan, instruction.in[i]))->packed) {
      instruction.in[i] = unpack(self, weight, instruction.in[i], &end);
      if (entry != NULL)
        entry->freed = graft_plan_record_event(self->plan, GRAFT_STREAM_COMPUTE);
    } else if (entry != NULL) {
      in_use[n_in_use++] = entry;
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
  GraftPlan *bound = graft_plan_blank(graft_graph_ref(plan->graph));
  g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(RingEntry));
  Streamer self = {bound,
                   backend,
                   .ring = plan->arena_size,
                   .ring_end = plan->arena_size + ring_size,
                   .head = plan->arena_size,
                   .entries = entries,
                   .start = -1,
                   .awaited = -1,
                   .area_size = area_size};

  g_array_append_vals(bound->buffers, plan->buffers->data, plan->buffers->len);
  g_array_append_vals(bound->stashes, plan->stashes->data, plan->stashes->len);
  g_ptr_array_unref(bound->asides);
  bound->asides = g_ptr_array_ref(plan->asides);
  bound->arena_size = self.ring_end;
  bound->stash_size = plan->stash_size;
  bound->n_events = plan->n_events;
  bound->weight_sets[0] = one;
  bound->weight_sets[1] = other;

  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    /* Until here, the plan before this one may still be using the ring and the areas. */
    if (instruction->action != GRAFT_UPLOAD && self.start < 0 && ring_size + area_size > 0)
      self.start = self.area_freed = graft_plan_record_event(bound, GRAFT_STREAM_COMPUTE);
    if (instruction->action == GRAFT_COMPUTE)
      bind_operation(&self, *instruction);
    else
      g_array_append_vals(bound->instructions, instruction, 1);
  }
  return bound;
}
