#include "graph/int8.h"

static guint *
count_readers(const GraftGraph *graph)
{
  guint *readers = g_new0(guint, graph->tensors->len);

  for (guint n = 0; n < graph->nodes->len; n++) {
    const GraftNode *node = graph->nodes->pdata[n];

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      if (node->in[i] != NULL)
        readers[node->in[i]->id]++;
  }
  return readers;
}

/* Gives @node's activation to the matmul before it. Where a gradient would read the matmul's own
 * result, the two stay apart: that would save one pass in three, and a plan could no longer drop
 * the activation's result and cheaply repeat it. That holds without a backward pass too, so that
 * validation rounds as training does. In int8, the activation quantises for the next matmul. */
static gboolean
fuse_activation(GraftNode *node, const guint *readers)
{
  GraftTensor *x = node->in[ACTIVATE_X];
  GraftNode *matmul = x->producer;

  if (node->in[ACTIVATE_FACTOR] != NULL || matmul == NULL || matmul->op != GRAFT_OP_MATMUL ||
      matmul->block != node->block || matmul->params.matmul.activation != GRAFT_IDENTITY ||
      readers[x->id] != 1 || x->needs_gradient || x->port != NULL ||
      x->type != node->result->type ||
      (node->in[ACTIVATE_BIAS] != NULL &&
       (matmul->in[MATMUL_BIAS] != NULL || matmul->params.matmul.n != graft_channels(x))))
    return FALSE;

  if (node->in[ACTIVATE_BIAS] != NULL)
    matmul->in[MATMUL_BIAS] = node->in[ACTIVATE_BIAS];
  matmul->params.matmul.activation = node->params.activation;
  matmul->result = node->result;
  matmul->result->producer = matmul;
  x->producer = NULL;
  return TRUE;
}

static void
fuse_activations(GraftGraph *graph)
{
  g_autofree guint *readers = count_readers(graph);
  gsize count = 0;
  g_autofree GraftNode **nodes = (GraftNode **) g_ptr_array_steal(graph->nodes, &count);

  for (gsize n = 0; n < count; n++) {
    if (nodes[n]->op == GRAFT_OP_ACTIVATE && fuse_activation(nodes[n], readers))
      g_free(nodes[n]);
    else
      g_ptr_array_add(graph->nodes, nodes[n]);
  }
}

/* Lets the operation that makes the whole rows of @matmul's x quantise them, while they are in the
 * cache. Matmuls that take the same x share the codes. */
static void
quantise_early(GraftNode *matmul)
{
  const GraftTensor *x = matmul->in[MATMUL_A];
  GraftNode *maker = x->producer;

  if (maker == NULL || maker->block != matmul->block ||
      graft_channels(x) != matmul->params.matmul.k ||
      !(maker->op == GRAFT_OP_ACTIVATE || maker->op == GRAFT_OP_GATE ||
        (maker->op == GRAFT_OP_LAYER_NORM && maker->params.norm.groups == 1)))
    return;
  if (maker->out[CODES] == NULL) {
    maker->out[CODES] = graft_graph_result(x->graph, GRAFT_INT8_ROWS, x->shape);
    maker->out[CODES]->producer = maker;
  }
  matmul->in[MATMUL_A] = maker->out[CODES];
}

void
graft_graph_fuse_epilogues(GraftGraph *graph)
{
  if (graph->error != NULL)
    return;
  if (graph->capabilities.activation_epilogue && graph->precision != GRAFT_F32 && !graph->int8)
    fuse_activations(graph);
  for (guint n = 0; graph->capabilities.early_quantising && n < graph->nodes->len; n++) {
    GraftNode *node = graph->nodes->pdata[n];

    if (graft_is_int8(node) && node->params.matmul.transpose_b)
      quantise_early(node);
  }
}
