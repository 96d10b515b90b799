/* Sends what the backward pass will need to the host, and brings it back. Each copy has the time of
 * one block to itself, so no more than two blocks' worth is ever on its way. */
#include "plan/plan.h"

#define WORTH_OFFLOADING 1024 /* bytes */

/* A buffer's absence from the device, in segments: runs of instructions from one block. */
typedef struct {
  int buffer, restored; /* the buffers before and after */
  int last, next;       /* the segments with its last use on the way forward, and its next */
  int stash, event;
} Transfer;

/* Numbers each instruction's segment, and gives the first of the backward pass. */
static int
number_segments(const GArray *instructions, int *segments)
{
  int segment = 0, backward = G_MAXINT;
  guint block = 0;

  for (guint time = 0; time < instructions->len; time++) {
    const GraftNode *node = g_array_index(instructions, GraftInstruction, time).node;
    gboolean starts_backward = node != NULL && node->backward && backward == G_MAXINT;

    if (starts_backward || (node != NULL && node->block != 0 && node->block != block))
      segment++;
    if (node != NULL && node->block != 0)
      block = node->block;
    backward = starts_backward ? segment : backward;
    segments[time] = segment;
  }
  return backward;
}

static void
note_use(Transfer *transfers, int buffer, int segment, int backward)
{
  if (buffer != GRAFT_NO_BUFFER && segment < backward)
    transfers[buffer].last = segment;
  else if (buffer != GRAFT_NO_BUFFER)
    transfers[buffer].next = MIN(transfers[buffer].next, segment);
}

static int
add_stash(GraftPlan *plan, GraftBuffer stash)
{
  stash.offset = plan->stash_size;
  if (stash.offset / GRAFT_PIN_CHUNK != (stash.offset + stash.size - 1) / GRAFT_PIN_CHUNK)
    stash.offset = graft_round_up((gint64) stash.offset, GRAFT_PIN_CHUNK);
  plan->stash_size = stash.offset + graft_align(stash.size);
  g_array_append_val(plan->stashes, stash);
  return (int) plan->stashes->len - 1;
}

static GArray *
find_transfers(GraftPlan *plan, const int *segments, int backward)
{
  int count = (int) plan->buffers->len;
  g_autofree Transfer *all = g_new(Transfer, count);
  GArray *transfers = g_array_new(FALSE, FALSE, sizeof(Transfer));

  for (int i = 0; i < count; i++)
    all[i] = (Transfer){i, .last = G_MAXINT, .next = G_MAXINT};
  for (guint time = 0; time < plan->instructions->len; time++)
    for (int i = 0; i < GRAFT_N_OPERANDS; i++)
      note_use(all, graft_plan_instruction(plan, time)->buffers[i], segments[time], backward);
  for (int i = 0; i < count; i++) {
    GraftBuffer buffer = *graft_plan_buffer(plan, i);

    if (all[i].next == G_MAXINT || all[i].next - all[i].last < 3 ||
        buffer.size < WORTH_OFFLOADING || buffer.size > GRAFT_PIN_CHUNK)
      continue;
    all[i].restored = graft_plan_add_buffer(plan, buffer);
    all[i].stash = add_stash(plan, buffer);
    g_array_append_val(transfers, all[i]);
  }
  return transfers;
}

static void
start_copy(GraftPlan *plan, Transfer *transfer, GraftAction action)
{
  GraftInstruction copy = graft_instruction_blank(action, GRAFT_STREAM_ACTIVATIONS);

  copy.index = transfer->stash;
  if (action == GRAFT_OFFLOAD)
    copy.source = transfer->buffer;
  else
    copy.target = transfer->restored;
  graft_plan_wait_event(plan, GRAFT_STREAM_ACTIVATIONS,
                        graft_plan_record_event(plan, GRAFT_STREAM_COMPUTE), GRAFT_NO_BUFFER);
  g_array_append_val(plan->instructions, copy);
  transfer->event = graft_plan_record_event(plan, GRAFT_STREAM_ACTIVATIONS);
}

/* Copies end before others start, so that their memory can be taken again at once. */
static void
begin_segment(GraftPlan *plan, GArray *transfers, int segment, int *current)
{
  for (guint i = 0; i < transfers->len; i++) {
    const Transfer *transfer = &g_array_index(transfers, Transfer, i);

    if (segment == transfer->next)
      current[transfer->buffer] = transfer->restored;
    if (segment == transfer->last + 2 || segment == transfer->next)
      graft_plan_wait_event(plan, GRAFT_STREAM_COMPUTE, transfer->event, current[transfer->buffer]);
  }
  for (guint i = 0; i < transfers->len; i++) {
    Transfer *transfer = &g_array_index(transfers, Transfer, i);

    if (segment == transfer->last + 1 || segment == transfer->next - 1)
      start_copy(plan, transfer, segment == transfer->last + 1 ? GRAFT_OFFLOAD : GRAFT_RESTORE);
  }
}

void
graft_plan_offload_activations(GraftPlan *plan)
{
  g_autofree int *segments = g_new(int, plan->instructions->len);
  g_autofree int *current = g_new(int, plan->buffers->len); /* the buffer that stands for each */

  for (int i = 0; i < (int) plan->buffers->len; i++)
    current[i] = i;

  g_autoptr(GArray) transfers =
    find_transfers(plan, segments, number_segments(plan->instructions, segments));
  g_autoptr(GArray) before = plan->instructions;

  plan->instructions = g_array_new(FALSE, FALSE, sizeof(GraftInstruction));
  for (guint time = 0; time < before->len; time++) {
    GraftInstruction instruction = g_array_index(before, GraftInstruction, time);

    if (time > 0 && segments[time] != segments[time - 1])
      begin_segment(plan, transfers, segments[time], current);
    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      if (instruction.in[i] != GRAFT_NO_BUFFER)
        instruction.in[i] = current[instruction.in[i]];
    g_array_append_val(plan->instructions, instruction);
  }
}
