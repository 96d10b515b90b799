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

/* cuBLAS only adds onto what its result holds, so a GPU first writes the bias and the addend
 * there. Graft's own matmuls, such as frozen convolutions in 16 bits, need no such pass. */
static gboolean
needs_start(const GraftPlan *plan, const GraftInstruction *instruction)
{
  const GraftNode *node = instruction->node;
  gboolean convolves = node->op == GRAFT_OP_CONV || node->op == GRAFT_OP_CONV_INPUT_GRAD;

  if (convolves ? graft_is_frozen(node->in[CONV_WEIGHT]) && node->result->type != GRAFT_F32
                : node->op != GRAFT_OP_MATMUL || graft_is_int8(node))
    return FALSE;
  if (node->in[MATMUL_BIAS] != NULL || node->in[MATMUL_ADDEND] == NULL ||
      !graft_lives_in_arena(node->result))
    return node->in[MATMUL_BIAS] != NULL;
  return !graft_lives_in_arena(node->in[MATMUL_ADDEND]) ||
         graft_plan_buffer(plan, instruction->in[MATMUL_ADDEND])->offset +
             graft_part_offset(node->in[MATMUL_ADDEND]) !=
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
  add(&profile->costs[node->op][pass], graft_node_flops(node), graft_node_bytes(node), seconds);
  if (backend->gpu != NULL && needs_start(plan, instruction))
    add(&profile->costs[GRAFT_PROFILE_START][pass], 0,
        (double) graft_bytes(node->result) * (node->in[MATMUL_ADDEND] != NULL ? 2 : 1), 0);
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
