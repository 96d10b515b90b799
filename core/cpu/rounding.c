/* Lets the CPU round as a GPU does in fp16 and bf16, so that the two can be compared. Operands are
 * widened into scratch, the kernel works in fp32, and its results are narrowed. This is exact
 * rather than fast. Quantised weights always take the same way. */
#include "cpu/kernel.h"
#include "graph/graph.h"

#define GRAIN (256L * GRAFT_LARGEST_BLOCK) /* elements that a thread converts at a time */

/* A node as its kernel sees it. */
typedef struct {
  GraftNode node;
  GraftTensor copies[GRAFT_N_OPERANDS];
  gint64 offsets[GRAFT_N_OPERANDS]; /* of the copies, in the scratch */
  gint64 floats;                    /* that they take in all */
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
  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    GraftTensor **operand =
      i < GRAFT_MAX_INPUTS ? &wide->node.in[i] : &wide->node.out[i - GRAFT_MAX_INPUTS];

    if (!needs_copy(*operand))
      continue;
    wide->copies[i] = **operand;
    wide->copies[i].type = GRAFT_F32;
    wide->copies[i].base = NULL;
    for (int piece = 1; piece < wide->copies[i].pieces; piece++)
      wide->copies[i].more[piece - 1].type = GRAFT_F32;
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

/* Between an operand and its dense copy in fp32. */
typedef struct {
  const GraftTensor *tensor;
  char *data;
  float *values;
  gboolean narrows;
} Conversion;

static void
convert_some(const void *data, gint64 first, gint64 end, int thread)
{
  const Conversion *args = data;
  const GraftTensor *tensor = args->tensor;
  gint64 pitch = graft_pitch(tensor),
         run = pitch > graft_channels(tensor) ? graft_channels(tensor) : end;

  if (tensor->role == GRAFT_ROLE_FROZEN) {
    graft_weight_expand(tensor, first, end - first, args->values + first);
    graft_type_round(graft_working_type(tensor), args->values + first, end - first);
    return;
  }
  for (gint64 count = 0; first < end; first += count) {
    char *at = args->data + graft_type_bytes(tensor->type, first / run * pitch + first % run);

    count = MIN(end - first, run - first % run);
    if (args->narrows)
      graft_type_narrow(tensor->type, args->values + first, at, count);
    else
      graft_type_widen(tensor->type, at, args->values + first, count);
  }
}

static void
convert(const GraftCpuCall *call, Conversion args)
{
  graft_thread_pool_run(call->pool, graft_elements(args.tensor), GRAIN, convert_some, &args);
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
    convert(call, (Conversion){node->in[i], (char *) call->in[i], copy, FALSE});
    inner.in[i] = wide.copies[i].stored = copy;

    /* A stack keeps its pieces, so that it is summed in one order however it is stored. */
    for (int piece = 1, count = node->in[i]->pieces; piece < count; piece++)
      wide.copies[i].more[piece - 1].stored = copy + piece * (graft_elements(node->in[i]) / count);
  }
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (wide.node.out[i] != node->out[i])
      inner.out[i] = call->scratch + wide.offsets[GRAFT_MAX_INPUTS + i];

  kernel->run(&inner);

  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (wide.node.out[i] != node->out[i])
      convert(call, (Conversion){node->out[i], (char *) call->out[i], inner.out[i], TRUE});
}
