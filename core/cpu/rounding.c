/* Lets the processor round as a graphics card does in fp16 and bf16, so that the two can be
 * compared. Operands are widened into scratch, the kernel works in fp32, and its results are
 * narrowed. This is exact rather than fast. Quantised weights always take the same way. */
#include "cpu/kernel.h"
#include "graph/graph.h"

#define N_OPERANDS (GRAFT_MAX_INPUTS + GRAFT_MAX_OUTPUTS)
#define EXPANSION_GRAIN 256 /* of the largest blocks */

/* A node as its kernel sees it. */
typedef struct {
  GraftNode node;
  GraftTensor copies[N_OPERANDS];
  gint64 offsets[N_OPERANDS]; /* of the copies, in the scratch */
  gint64 floats;              /* that they take in all */
} Widened;

static gboolean
needs_copy(const GraftTensor *tensor)
{
  if (tensor != NULL && graft_is_quantised(tensor))
    return TRUE;
  if (tensor == NULL || graft_type_size(graft_working_type(tensor)) == sizeof(float))
    return FALSE;
  return tensor->role != GRAFT_ROLE_FROZEN || tensor->type != graft_working_type(tensor);
}

static void
widen_node(Widened *wide, const GraftNode *node)
{
  wide->node = *node;
  wide->floats = 0;
  for (int i = 0; i < N_OPERANDS; i++) {
    GraftTensor **operand =
      i < GRAFT_MAX_INPUTS ? &wide->node.in[i] : &wide->node.out[i - GRAFT_MAX_INPUTS];

    if (!needs_copy(*operand))
      continue;
    wide->copies[i] = **operand;
    wide->copies[i].type = GRAFT_F32;
    wide->offsets[i] = wide->floats;
    *operand = &wide->copies[i];
    wide->floats += (gint64) (graft_align(graft_bytes(*operand)) / sizeof(float));
  }
}

gint64
graft_cpu_scratch(const GraftCpuKernel *kernel, const GraftNode *node, int threads)
{
  Widened wide;

  widen_node(&wide, node);
  return wide.floats + (kernel->scratch != NULL ? kernel->scratch(&wide.node, threads) : 0);
}

typedef struct {
  const GraftTensor *weight;
  float *values;
} Expansion;

static void
expand_part(const void *data, gint64 first, gint64 end, int thread)
{
  const Expansion *job = data;
  const GraftTensor *weight = job->weight;

  first *= GRAFT_LARGEST_BLOCK;
  end = MIN(end * GRAFT_LARGEST_BLOCK, graft_elements(weight));
  graft_type_expand(weight->type, weight->scale, weight->stored, first, end - first,
                    job->values + first);
}

void
graft_cpu_run(const GraftCpuKernel *kernel, const GraftCpuCall *call)
{
  const GraftNode *node = call->node;
  GraftCpuCall inner = *call;
  Widened wide;

  widen_node(&wide, node);
  if (wide.floats == 0) {
    kernel->run(call);
    return;
  }

  inner.node = &wide.node;
  inner.scratch += wide.floats;
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    if (wide.node.in[i] == node->in[i])
      continue;

    float *copy = call->scratch + wide.offsets[i];
    if (graft_is_quantised(node->in[i]))
      graft_team_run(call->team, graft_divide_up(graft_elements(node->in[i]), GRAFT_LARGEST_BLOCK),
                     EXPANSION_GRAIN, expand_part, &(Expansion){node->in[i], copy});
    else
      graft_type_widen(node->in[i]->type, call->in[i], copy, graft_elements(node->in[i]));
    if (node->in[i]->role == GRAFT_ROLE_FROZEN)
      graft_type_round(graft_working_type(node->in[i]), copy, graft_elements(node->in[i]));
    inner.in[i] = copy;
  }
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (wide.node.out[i] != node->out[i])
      inner.out[i] = call->scratch + wide.offsets[GRAFT_MAX_INPUTS + i];

  kernel->run(&inner);

  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (wide.node.out[i] != node->out[i])
      graft_type_narrow(node->out[i]->type, inner.out[i], call->out[i],
                        graft_elements(node->out[i]));
}
