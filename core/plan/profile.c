#include "plan/profile.h"

#include "plan/timing.h"

void
graft_profile_add(GraftProfile *profile, const GraftNode *node, double seconds)
{
  GraftCost *cost = &profile->costs[node->op][node->backward ? 1 : 0];

  cost->calls++;
  cost->flops += graft_node_flops(node);
  cost->bytes += graft_node_bytes(node);
  cost->seconds += seconds;
}

void
graft_profile_count(GraftProfile *profile, const GraftPlan *plan)
{
  for (guint time = 0; time < plan->instructions->len; time++)
    if (graft_plan_instruction(plan, time)->action == GRAFT_COMPUTE)
      graft_profile_add(profile, graft_plan_instruction(plan, time)->node, 0);
}
