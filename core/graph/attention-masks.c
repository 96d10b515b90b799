/* Every block of a network has the same ranges, so one node turns them into bits for all, and for
 * both directions. Attention then takes the bits by query in place of its ranges, and its gradient
 * also takes those by key in place of its mask. Only ranges need this: a kernel can apply a mask of
 * keys or a causal one as it goes. */
#include "graph/graph.h"
#include "graph/operands.h"

static GraftTensor *
bits_between(GraftGraph *graph, const GraftTensor *rows, const GraftTensor *columns)
{
  return graft_graph_result(
    graph, GRAFT_I32,
    GRAFT_SHAPE(graft_batch(rows), graft_tokens(rows), graft_divide_up(graft_tokens(columns), 32)));
}

/* The first place in the graph at which @tensor exists, if there is one. */
static guint
place_after(const GraftGraph *graph, const GraftTensor *tensor)
{
  guint index = 0;
  return tensor != NULL && g_ptr_array_find(graph->nodes, tensor->producer, &index) ? index + 1 : 0;
}

/* The node lies outside every block, so it is never repeated. */
static GraftNode *
insert_bits(GraftGraph *graph, const GraftNode *attention)
{
  GraftAttentionInputs in = graft_attention_inputs(attention);
  GraftTensor *q = attention->in[in.q], *k = attention->in[in.k];
  GraftTensor *ranges = attention->in[in.ranges], *mask = attention->in[in.mask];
  GraftNode bits = {.op = GRAFT_OP_MASK_BITS, .in = {ranges, mask}};

  bits.out[MASK_BITS_BY_QUERY] = bits_between(graph, q, k);
  bits.out[MASK_BITS_BY_KEY] = bits_between(graph, k, q);

  GraftNode *node = graft_graph_append(bits)->producer;
  node->block = 0;
  node->backward = FALSE;
  g_ptr_array_steal_index(graph->nodes, graph->nodes->len - 1);
  g_ptr_array_insert(graph->nodes, (int) MAX(place_after(graph, ranges), place_after(graph, mask)),
                     node);
  return node;
}

static gboolean
serves(const void *candidate, const void *user)
{
  const GraftNode *bits = candidate, *attention = user;
  GraftAttentionInputs in = graft_attention_inputs(attention);

  return bits->in[MASK_BITS_RANGES] == attention->in[in.ranges] &&
         bits->in[MASK_BITS_MASK] == attention->in[in.mask] &&
         graft_tokens(bits->out[MASK_BITS_BY_KEY]) == graft_tokens(attention->in[in.k]);
}

static gboolean
has_ranges(const GraftNode *node)
{
  return (node->op == GRAFT_OP_ATTENTION || node->op == GRAFT_OP_ATTENTION_GRAD) &&
         node->in[graft_attention_inputs(node).ranges] != NULL;
}

void
graft_graph_share_masks(GraftGraph *graph)
{
  g_autoptr(GPtrArray) made = g_ptr_array_new();

  if (!graph->capabilities.mask_bits || graph->error != NULL)
    return;
  for (guint n = 0; n < graph->nodes->len; n++) {
    GraftNode *node = graph->nodes->pdata[n];
    guint index = made->len;

    if (!has_ranges(node))
      continue;
    if (!g_ptr_array_find_with_equal_func(made, node, serves, &index)) {
      g_ptr_array_add(made, insert_bits(graph, node));
      n++; /* the new node lies before this one */
    }

    GraftAttentionInputs in = graft_attention_inputs(node);
    GraftTensor *const *bits = ((const GraftNode *) made->pdata[index])->out;

    node->in[in.ranges] = bits[MASK_BITS_BY_QUERY];
    node->in[in.mask] = node->op == GRAFT_OP_ATTENTION_GRAD ? bits[MASK_BITS_BY_KEY] : NULL;
  }
}
