/* Rewrites a forward pass so that it goes over memory less often. It looks only at the graph and at
 * what the back end can do, so the result is the same for every budget. */
#include "graph/graph.h"
#include "graph/operands.h"

static gboolean
is_needed(const GraftNode *node, const guint *uses)
{
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++)
    if (uses[node->out[i]->id] > 0 || node->out[i]->port != NULL ||
        node->out[i]->role == GRAFT_ROLE_PARAMETER)
      return TRUE;
  return FALSE;
}

/* Drops the nodes that lead to no output, and returns how often the rest read each tensor. */
static guint *
prune(GraftGraph *graph)
{
  guint *uses = g_new0(guint, graph->tensors->len);

  for (guint n = graph->nodes->len; n-- > 0;) {
    const GraftNode *node = graph->nodes->pdata[n];

    if (is_needed(node, uses)) {
      for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
        if (node->in[i] != NULL)
          uses[node->in[i]->id]++;
      continue;
    }
    for (int i = 0; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++)
      node->out[i]->producer = NULL;
    g_ptr_array_remove_index(graph->nodes, n);
  }
  return uses;
}

/* The plain norm that made @x for @reader alone, or NULL. */
static const GraftNode *
find_norm(const GraftTensor *x, const GraftNode *reader, const guint *uses)
{
  const GraftNode *norm = x->producer;

  return norm != NULL && norm->op == GRAFT_OP_LAYER_NORM && norm->block == reader->block &&
             uses[x->id] == 1 && x->port == NULL && norm->in[LAYER_NORM_SCALE] == NULL &&
             norm->in[LAYER_NORM_ANGLES] == NULL && x->type == reader->result->type
           ? norm
           : NULL;
}

static gboolean
is_constant(const GraftTensor *tensor)
{
  return tensor == NULL || !tensor->needs_gradient;
}

/* The gradients of a scale or a shift would need the norm's own result, so those stay apart. */
static void
fuse_modulation(GraftNode *node, const guint *uses)
{
  const GraftNode *norm = find_norm(node->in[MODULATE_X], node, uses);
  GraftTensor *addend = node->in[MODULATE_ADDEND], *scale = node->in[MODULATE_SCALE],
              *shift = node->in[MODULATE_SHIFT];

  if (norm == NULL || norm->params.norm.groups != 1 || scale == NULL || !is_constant(scale) ||
      !is_constant(shift) || (shift != NULL && graft_rows(shift) != graft_rows(scale)))
    return;

  GraftNode fused = *norm;
  fused.params.norm.offset = node->params.offset;
  fused.in[LAYER_NORM_SCALE] = scale;
  fused.in[LAYER_NORM_SHIFT] = shift;
  fused.in[LAYER_NORM_ADDEND] = addend;
  fused.result = node->result;
  *node = fused;
}

static void
fuse_rotation(GraftNode *node, const guint *uses)
{
  const GraftNode *norm = find_norm(node->in[ROTATE_X], node, uses);
  gint64 head = graft_channels(node->in[ROTATE_ANGLES]);

  if (norm == NULL || node->params.rotate.halves)
    return;

  /* A norm may span several heads, if those end where a GPU's packs do. */
  gint64 width = graft_channels(node->in[ROTATE_X]) / norm->params.norm.groups;
  if (width != head && (width % head != 0 || head % 8 != 0))
    return;

  GraftNode fused = *norm;
  fused.in[LAYER_NORM_ANGLES] = node->in[ROTATE_ANGLES];
  fused.result = node->result;
  *node = fused;
}

/* Without a bias epilogue, a matmul's bias takes a pass of its own over the result, which an
 * activation makes anyway. The bias may lie behind the matmuls of adapters. */
static void
fuse_bias(GraftNode *node, int index, const guint *uses)
{
  for (const GraftTensor *x = node->in[ACTIVATE_X]; x != NULL; x = x->producer->in[MATMUL_ADDEND]) {
    GraftNode *matmul = x->producer;

    if (matmul == NULL || matmul->op != GRAFT_OP_MATMUL || matmul->block != node->block ||
        uses[x->id] != 1 || x->port != NULL)
      return;
    if (matmul->in[MATMUL_BIAS] != NULL && is_constant(matmul->in[MATMUL_BIAS])) {
      node->in[index] = g_steal_pointer(&matmul->in[MATMUL_BIAS]);
      return;
    }
  }
}

void
graft_graph_simplify(GraftGraph *graph)
{
  if (graph->error != NULL)
    return;

  g_autofree guint *uses = prune(graph);

  for (guint n = 0; n < graph->nodes->len; n++) {
    GraftNode *node = graph->nodes->pdata[n];

    if (node->op == GRAFT_OP_MODULATE)
      fuse_modulation(node, uses);
    else if (node->op == GRAFT_OP_ROTATE)
      fuse_rotation(node, uses);
    else if (node->op == GRAFT_OP_ACTIVATE || node->op == GRAFT_OP_GATE)
      fuse_bias(node, node->op == GRAFT_OP_ACTIVATE ? (int) ACTIVATE_BIAS : (int) GATE_BIAS, uses);
  }
  g_free(prune(graph));
  graft_graph_trim(graph);
  g_free(prune(graph));
  graft_graph_find_seams(graph);
}
