/* Sends what the backward pass will need to the host, and brings it back. Each copy has the time of
 * one block to itself, so no more than two blocks' worth is ever on its way. */
#include "plan/plan.h"

#define WORTH_SPILLING 1024 /* bytes */

/* A buffer's absence from the device, in stretches: runs of instructions from one block. */
typedef struct {
  int buffer, restored; /* the buffers before and after */
  int last, next;       /* the stretches with its last use on the way forward, and its next */
  int stash, event;
} Trip;

/* Numbers each instruction's stretch, and gives the first of the backward pass. */
static int
number_stretches(const GArray *instructions, int *stretches)
{
  int stretch = 0, turn = G_MAXINT;
  guint block = 0;

  for (guint time = 0; time < instructions->len; time++) {
    const GraftNode *node = g_array_index(instructions, GraftInstruction, time).node;
    gboolean turning = node != NULL && node->backward && turn == G_MAXINT;

    if (turning || (node != NULL && node->block != 0 && node->block != block))
      stretch++;
    if (node != NULL && node->block != 0)
      block = node->block;
    turn = turning ? stretch : turn;
    stretches[time] = stretch;
  }
  return turn;
}

static void
note_use(Trip *trips, int buffer, int stretch, int turn)
{
  if (buffer != GRAFT_NO_BUFFER && stretch < turn)
    trips[buffer].last = stretch;
  else if (buffer != GRAFT_NO_BUFFER)
    trips[buffer].next = MIN(trips[buffer].next, stretch);
}

static int
add_stash(GraftPlan *plan, GraftBuffer stash)
{
  stash.offset = plan->stash_size;
  if (stash.offset / GRAFT_PIN_PIECE != (stash.offset + stash.size - 1) / GRAFT_PIN_PIECE)
    stash.offset = graft_round_up((gint64) stash.offset, GRAFT_PIN_PIECE);
  plan->stash_size = stash.offset + graft_align(stash.size);
  g_array_append_val(plan->stashes, stash);
  return (int) plan->stashes->len - 1;
}

static GArray *
find_trips(GraftPlan *plan, const int *stretches, int turn)
{
  int count = (int) plan->buffers->len;
  g_autofree Trip *all = g_new(Trip, count);
  GArray *trips = g_array_new(FALSE, FALSE, sizeof(Trip));

  for (int i = 0; i < count; i++)
    all[i] = (Trip){i, .last = G_MAXINT, .next = G_MAXINT};
  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      note_use(all, instruction->in[i], stretches[time], turn);
    for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
      note_use(all, instruction->out[i], stretches[time], turn);
  }
  for (int i = 0; i < count; i++) {
    GraftBuffer buffer = *graft_plan_buffer(plan, i);

    if (all[i].next == G_MAXINT || all[i].next - all[i].last < 3 || buffer.size < WORTH_SPILLING ||
        buffer.size > GRAFT_PIN_PIECE)
      continue;
    all[i].restored = graft_plan_add_buffer(plan, buffer);
    all[i].stash = add_stash(plan, buffer);
    g_array_append_val(trips, all[i]);
  }
  return trips;
}

static void
start_copy(GraftPlan *plan, Trip *trip, GraftAction action)
{
  GraftInstruction copy = graft_instruction_blank(action, GRAFT_STREAM_ACTIVATIONS);

  copy.index = trip->stash;
  if (action == GRAFT_OFFLOAD)
    copy.source = trip->buffer;
  else
    copy.target = trip->restored;
  graft_plan_wait_event(plan, GRAFT_STREAM_ACTIVATIONS,
                        graft_plan_record_event(plan, GRAFT_STREAM_COMPUTE), GRAFT_NO_BUFFER);
  g_array_append_val(plan->instructions, copy);
  trip->event = graft_plan_record_event(plan, GRAFT_STREAM_ACTIVATIONS);
}

/* Copies end before others start, so that their memory can be taken again at once. */
static void
begin_stretch(GraftPlan *plan, GArray *trips, int stretch, int *current)
{
  for (guint i = 0; i < trips->len; i++) {
    const Trip *trip = &g_array_index(trips, Trip, i);

    if (stretch == trip->next)
      current[trip->buffer] = trip->restored;
    if (stretch == trip->last + 2 || stretch == trip->next)
      graft_plan_wait_event(plan, GRAFT_STREAM_COMPUTE, trip->event, current[trip->buffer]);
  }
  for (guint i = 0; i < trips->len; i++) {
    Trip *trip = &g_array_index(trips, Trip, i);

    if (stretch == trip->last + 1 || stretch == trip->next - 1)
      start_copy(plan, trip, stretch == trip->last + 1 ? GRAFT_OFFLOAD : GRAFT_RESTORE);
  }
}

void
graft_plan_offload_activations(GraftPlan *plan)
{
  g_autofree int *stretches = g_new(int, plan->instructions->len);
  g_autofree int *current = g_new(int, plan->buffers->len); /* the buffer that stands for each */

  for (int i = 0; i < (int) plan->buffers->len; i++)
    current[i] = i;

  g_autoptr(GArray) trips =
    find_trips(plan, stretches, number_stretches(plan->instructions, stretches));
  g_autoptr(GArray) before = plan->instructions;

  plan->instructions = g_array_new(FALSE, FALSE, sizeof(GraftInstruction));
  for (guint time = 0; time < before->len; time++) {
    GraftInstruction instruction = g_array_index(before, GraftInstruction, time);

    if (time > 0 && stretches[time] != stretches[time - 1])
      begin_stretch(plan, trips, stretches[time], current);
    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      if (instruction.in[i] != GRAFT_NO_BUFFER)
        instruction.in[i] = current[instruction.in[i]];
    g_array_append_val(plan->instructions, instruction);
  }
}
