#include "plan/profile.h"

#include "graph/int8.h"
#include "plan/timing.h"

static void
add(GraftCost *cost, double flops, double bytes, double seconds)
{
  cost->calls++;
  cost->flops += flops;
  cost->bytes += bytes;
  cost->seconds += seconds;
}

/* Whether the result lies where the first input does, which is an addend if there is one. */
static gboolean
is_in_place(const GraftPlan *plan, const GraftInstruction *instruction)
{
  const GraftNode *node = instruction->node;

  if (!graft_lives_in_arena(node->result))
    return TRUE;
  return graft_lives_in_arena(node->in[MATMUL_ADDEND]) &&
         graft_plan_buffer(plan, instruction->in[MATMUL_ADDEND])->offset +
             graft_part_offset(node->in[MATMUL_ADDEND]) ==
           graft_plan_buffer(plan, instruction->out[RESULT])->offset +
             graft_part_offset(node->result);
}

void
graft_profile_add(GraftProfile *profile, const GraftBackend *backend, const GraftPlan *plan,
                  const GraftInstruction *instruction, double seconds)
{
  const GraftNode *node = instruction->node;

  if (instruction->action == GRAFT_UNPACK) {
    const GraftBuffer *buffer = graft_plan_buffer(plan, instruction->target);

    add(&profile->costs[GRAFT_PROFILE_UNPACK][0], 0,
        (double) (graft_bytes(buffer->tensor) + buffer->size), seconds);
    return;
  }

  int pass = node->backward ? 1 : 0;
  GraftExtraPasses extra = backend->count_passes != NULL
                             ? backend->count_passes(backend, node, is_in_place(plan, instruction))
                             : (GraftExtraPasses){0};

  add(&profile->costs[node->op][pass], graft_node_flops(node), graft_node_bytes(node) + extra.other,
      seconds);
  if (extra.start > 0)
    add(&profile->costs[GRAFT_PROFILE_START][pass], 0, extra.start, 0);
}

void
graft_profile_count(GraftProfile *profile, const GraftBackend *backend, const GraftPlan *plan)
{
  for (guint time = 0; time < plan->instructions->len; time++)
    if (graft_plan_instruction(plan, time)->action == GRAFT_COMPUTE)
      graft_profile_add(profile, backend, plan, graft_plan_instruction(plan, time), 0);
}

const char *
graft_profile_name(int kind)
{
  if (kind < GRAFT_N_OPS)
    return graft_op_name(kind);
  return kind == GRAFT_PROFILE_START ? "bias-and-addend" : "unpack";
}
