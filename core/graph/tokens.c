#include "graph/tokens.h"

static gboolean
has_segments(const GraftTensor *vectors)
{
  return vectors != NULL && graft_tokens(vectors) > 1;
}

/* If their shapes agree. */
static guint
rowwise_inputs(const GraftNode *node)
{
  GraftTensor *const *in = node->in;

  switch (node->op) {
  case GRAFT_OP_MATMUL:
    return node->params.matmul.m == graft_rows(in[1]) ? 1 | 2 : 0;
  case GRAFT_OP_ATTENTION:
    return node->params.attention.causal || in[3] != NULL ? 0 : 1;
  case GRAFT_OP_LAYER_NORM:
    return has_segments(in[GRAFT_NORM_SCALE]) ? 0
                                              : 1 | 1 << GRAFT_NORM_ADDEND | 1 << GRAFT_NORM_ANGLES;
  case GRAFT_OP_MODULATE:
    return has_segments(in[2]) || has_segments(in[3]) ? 0 : 1 | 2;
  case GRAFT_OP_CONCAT:
    return node->params.slice.rows == graft_rows(node->out[0]) ? 1 | 2 : 0;
  case GRAFT_OP_ACTIVATE:
  case GRAFT_OP_ADD:
  case GRAFT_OP_ROTATE:
    return 1 | 2;
  default:
    return node->op == GRAFT_OP_GATE ? 1 : 0;
  }
}

gboolean
graft_has_same_tokens(const GraftTensor *a, const GraftTensor *b)
{
  return graft_batch(a) == graft_batch(b) && graft_tokens(a) == graft_tokens(b);
}

guint
graft_tokenwise_inputs(const GraftNode *node)
{
  guint inputs = rowwise_inputs(node);

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (inputs & 1U << i && node->in[i] != NULL &&
        !graft_has_same_tokens(node->in[i], node->out[0]))
      return 0;
  return node->out[0]->shape.rank > 2 ? inputs : 0;
}

gboolean
graft_moves_tokens(const GraftNode *node, GraftOp op)
{
  const GraftTensor *y = node->out[0];

  for (int i = 0; node->op == op && i < 2 && node->in[i] != NULL; i++)
    if (graft_batch(node->in[i]) != graft_batch(y) ||
        graft_channels(node->in[i]) != graft_channels(y))
      return FALSE;
  return node->op == op && y->shape.rank > 2 && node->params.slice.rows == graft_batch(y) &&
         node->params.slice.first % graft_channels(y) == 0;
}
