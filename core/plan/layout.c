/* Gives every buffer its offset, and the arena its size: one routine, so the two cannot disagree.
 * Buffers that are never alive together share memory, the largest being placed first. */
#include "graph/operands.h"
#include "plan/occupancy.h"
#include "plan/plan.h"

/* A range of the arena for a range of the plan's instructions. Results written in place share
 * one. */
typedef struct {
  int index;
  guint first, last; /* instructions */
  gsize offset, size;
} Interval;

static void
find_lifetimes(const GraftPlan *plan, Interval *intervals)
{
  for (int i = 0; i < (int) plan->buffers->len; i++)
    intervals[i] = (Interval){i, G_MAXUINT, .size = graft_align(graft_plan_buffer(plan, i)->size)};

  for (guint time = 0; time < plan->instructions->len; time++) {
    const int *buffers = graft_plan_instruction(plan, time)->buffers;

    for (int i = 0; i <= GRAFT_N_OPERANDS; i++) {
      if (buffers[i] != GRAFT_NO_BUFFER) {
        intervals[buffers[i]].first = MIN(intervals[buffers[i]].first, time);
        intervals[buffers[i]].last = time;
      }
    }
  }
}

/* Where parts lie is for the graph to say. */
static gboolean
may_take_over(const GraftInstruction *instruction, int index)
{
  const GraftNode *node = instruction->node;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (instruction->in[i] == instruction->in[index] && node->in[i] != NULL &&
        node->in[i]->base != NULL)
      return FALSE;
  return node->result->base == NULL && graft_node_may_overwrite(node, index);
}

/* Lets a result take over the interval of an input that dies with its instruction. */
static void
merge_in_place(const GraftPlan *plan, Interval *intervals)
{
  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    if (instruction->action != GRAFT_COMPUTE || instruction->out[RESULT] == GRAFT_NO_BUFFER)
      continue;
    for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
      if (instruction->in[i] == GRAFT_NO_BUFFER || !may_take_over(instruction, i))
        continue;

      Interval *input = &intervals[intervals[instruction->in[i]].index],
               *result = &intervals[instruction->out[RESULT]];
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
  const Interval *first = *(Interval *const *) a, *second = *(Interval *const *) b;

  if (first->size != second->size)
    return first->size > second->size ? -1 : 1;
  return first->index - second->index;
}

gsize
graft_plan_peak(const GraftPlan *plan)
{
  g_autofree Interval *intervals = g_new0(Interval, plan->buffers->len + 1);
  g_autofree gint64 *changes = g_new0(gint64, plan->instructions->len + 1);
  gint64 alive = 0, peak = 0;

  find_lifetimes(plan, intervals);
  merge_in_place(plan, intervals);
  for (int i = 0; i < (int) plan->buffers->len; i++) {
    if (intervals[i].index == i) {
      changes[intervals[i].first] += (gint64) intervals[i].size;
      changes[intervals[i].last + 1] -= (gint64) intervals[i].size;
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
  g_autofree Interval *intervals = g_new0(Interval, count + 1);
  g_autoptr(GPtrArray) order = g_ptr_array_new();
  g_autoptr(GraftOccupancy) arena = graft_occupancy_new(plan->instructions->len);

  find_lifetimes(plan, intervals);
  merge_in_place(plan, intervals);
  for (int i = 0; i < count; i++)
    if (intervals[i].index == i)
      g_ptr_array_add(order, &intervals[i]);
  g_ptr_array_sort(order, compare_larger_first);

  plan->arena_size = 0;
  for (guint i = 0; i < order->len; i++) {
    Interval *interval = order->pdata[i];

    interval->offset =
      graft_occupancy_take(arena, (GraftLifetime){interval->first, interval->last}, interval->size);
    plan->arena_size = MAX(plan->arena_size, interval->offset + interval->size);
  }
  for (int i = 0; i < count; i++)
    graft_plan_buffer(plan, i)->offset = intervals[intervals[i].index].offset;
}
