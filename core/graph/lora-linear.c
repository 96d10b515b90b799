/* Recording a linear layer together with its LoRA. Apart, the LoRA takes six thin matmuls, which go
 * over x and y four times each. Together it reads x twice and dy once. */
#include "graph/operands.h"
#include "graph/ops.h"

#define GRAIN 8       /* elements that the kernels move at a time */
#define MOST_RANK 128 /* beyond which a matmul is no longer thin */
#define MOST_ROWS (1 << 20)

static gboolean
suits_layer(const GraftTensor *x, const GraftTensor *weight, int count)
{
  const GraftGraph *graph = x->graph;

  return graph->capabilities.lora_linear && graph->precision != GRAFT_F32 &&
         x->type == graph->precision && weight->role == GRAFT_ROLE_FROZEN &&
         graft_elements(weight) == weight->shape.dims[0] * graft_channels(x) &&
         graft_tokens(x) > 1 && graft_rows(x) <= MOST_ROWS && graft_channels(x) % GRAIN == 0 &&
         weight->shape.dims[0] % ((gint64) count * GRAIN) == 0;
}

/* The LoRAs must be alike, and lie at equal distances. It has no matrices if they do not. */
static GraftLoraStack
find_stack(const GraftLowRank *loras, int count)
{
  gint64 stride = count > 1 ? loras[1].a->offset - loras[0].a->offset : 0;

  for (int i = 1; i < count; i++)
    if (loras[i].a->role != GRAFT_ROLE_PARAMETER || loras[i].scale != loras->scale ||
        !graft_shape_equal(loras[i].a->shape, loras->a->shape) ||
        loras[i].a->offset != loras->a->offset + i * stride ||
        loras[i].b->offset != loras->b->offset + i * stride || stride <= 0 || stride > G_MAXINT)
      return (GraftLoraStack){0};
  return (GraftLoraStack){count, (int) stride};
}

/* It stands for all of the stack, though it says only where the first matrix lies. */
static GraftTensor *
as_stack(GraftTensor *first, int count)
{
  gint64 rows = first->shape.dims[0];

  return count == 1 ? first
                    : graft_graph_trained(first->graph, first->offset,
                                          GRAFT_SHAPE(count * rows, graft_elements(first) / rows));
}

GraftTensor *
graft_op_lora_linear(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue,
                     const GraftLowRank *loras, int count)
{
  GraftLoraStack stack = find_stack(loras, count);
  gint64 rank = loras->a->shape.dims[0];

  if (!suits_layer(x, weight, count) || stack.count == 0 || rank % GRAIN != 0 || rank > MOST_RANK)
    return NULL;

  GraftTensor *h = graft_graph_append((GraftNode){
    .op = GRAFT_OP_LORA_DOWN,
    .params.lora = {stack, loras->scale},
    .in = {x, as_stack(loras->a, count)},
    .out = {graft_graph_result(x->graph, x->type,
                               graft_shape_with_channels(x->shape, count * rank))},
  });
  GraftTensor *y = graft_op_linear(x, weight, epilogue);

  y->producer->in[MATMUL_LEFT] = h;
  y->producer->in[MATMUL_RIGHT] = as_stack(loras->b, count);
  y->producer->params.matmul.stack = stack;
  y->needs_gradient |= h->needs_gradient;
  return y;
}
