/* Gives every buffer its offset, and the arena its size: one routine, so the two cannot disagree.
 * Buffers that are never alive together share memory, the largest being placed first. */
#include "graph/operands.h"
#include "plan/plan.h"

/* A stretch of the arena for a stretch of the plan. Results written in place share one. */
typedef struct {
  int index;
  guint first, last; /* instructions */
  gsize offset, size;
} Slot;

static void
note_use(Slot *slots, int buffer, guint time)
{
  if (buffer != GRAFT_NO_BUFFER) {
    slots[buffer].first = MIN(slots[buffer].first, time);
    slots[buffer].last = time;
  }
}

static void
find_lifetimes(const GraftPlan *plan, Slot *slots)
{
  for (int i = 0; i < (int) plan->buffers->len; i++)
    slots[i] = (Slot){i, G_MAXUINT, .size = graft_align(graft_plan_buffer(plan, i)->size)};

  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      note_use(slots, instruction->in[i], time);
    for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
      note_use(slots, instruction->out[i], time);
    note_use(slots, instruction->scratch, time);
  }
}

/* Where parts lie is for the graph to say. */
static gboolean
may_take_over(const GraftInstruction *instruction, int index)
{
  const GraftNode *node = instruction->node;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (instruction->in[i] == instruction->in[index] && node->in[i] != NULL &&
        node->in[i]->whole != NULL)
      return FALSE;
  return node->result->whole == NULL && graft_node_may_overwrite(node, index);
}

/* Lets a result take over the slot of an input that dies with its instruction. */
static void
merge_in_place(const GraftPlan *plan, Slot *slots)
{
  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    if (instruction->action != GRAFT_COMPUTE || instruction->out[RESULT] == GRAFT_NO_BUFFER)
      continue;
    for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
      if (instruction->in[i] == GRAFT_NO_BUFFER || !may_take_over(instruction, i))
        continue;

      Slot *input = &slots[slots[instruction->in[i]].index],
           *result = &slots[instruction->out[RESULT]];
      if (input->last == time) {
        input->last = result->last;
        result->index = input->index;
        break;
      }
    }
  }
}

static int
compare_larger_first(const void *a, const void *b)
{
  const Slot *first = *(Slot *const *) a, *second = *(Slot *const *) b;

  if (first->size != second->size)
    return first->size > second->size ? -1 : 1;
  return first->index - second->index;
}

/* Puts @slot in the lowest gap that lasts its whole life. @placed is ordered by offset. */
static void
place(GArray *placed, Slot *slot)
{
  const Slot *others = (const Slot *) (const void *) placed->data;
  guint at = 0;

  for (; at < placed->len && others[at].offset < slot->offset + slot->size; at++)
    if (others[at].first <= slot->last && slot->first <= others[at].last)
      slot->offset = MAX(slot->offset, others[at].offset + others[at].size);

  while (at > 0 && others[at - 1].offset > slot->offset)
    at--;
  g_array_insert_val(placed, at, *slot);
}

gsize
graft_plan_peak(const GraftPlan *plan)
{
  g_autofree Slot *slots = g_new0(Slot, plan->buffers->len + 1);
  g_autofree gint64 *changes = g_new0(gint64, plan->instructions->len + 1);
  gint64 alive = 0, peak = 0;

  find_lifetimes(plan, slots);
  merge_in_place(plan, slots);
  for (int i = 0; i < (int) plan->buffers->len; i++) {
    if (slots[i].index == i) {
      changes[slots[i].first] += (gint64) slots[i].size;
      changes[slots[i].last + 1] -= (gint64) slots[i].size;
    }
  }
  for (guint time = 0; time < plan->instructions->len; time++) {
    alive += changes[time];
    peak = MAX(peak, alive);
  }
  return peak;
}

void
graft_plan_lay_out(GraftPlan *plan)
{
  int count = (int) plan->buffers->len;
  g_autofree Slot *slots = g_new0(Slot, count + 1);
  g_autoptr(GPtrArray) order = g_ptr_array_new();
  g_autoptr(GArray) placed = g_array_new(FALSE, FALSE, sizeof(Slot));

  find_lifetimes(plan, slots);
  merge_in_place(plan, slots);
  for (int i = 0; i < count; i++)
    if (slots[i].index == i)
      g_ptr_array_add(order, &slots[i]);
  g_ptr_array_sort(order, compare_larger_first);

  plan->arena_size = 0;
  for (guint i = 0; i < order->len; i++) {
    Slot *slot = order->pdata[i];

    place(placed, slot);
    plan->arena_size = MAX(plan->arena_size, slot->offset + slot->size);
  }
  for (int i = 0; i < count; i++)
    graft_plan_buffer(plan, i)->offset = slots[slots[i].index].offset;
}
