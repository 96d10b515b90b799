#include "graph/tokens.h"

#include "graph/operands.h"

gboolean
graft_has_same_tokens(const GraftTensor *a, const GraftTensor *b)
{
  return graft_batch(a) == graft_batch(b) && graft_tokens(a) == graft_tokens(b);
}

guint
graft_tokenwise_inputs(const GraftNode *node)
{
  const GraftOpInfo *info = &graft_ops[node->op];
  guint inputs = info->mixes_tokens != NULL && info->mixes_tokens(node) ? 0 : info->tokenwise;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (inputs & IN(i) && node->in[i] != NULL && !graft_has_same_tokens(node->in[i], node->result))
      return 0;
  return node->result->shape.rank > 2 ? inputs : 0;
}

gboolean
graft_moves_tokens(const GraftNode *node, GraftOp op)
{
  const GraftTensor *y = node->result;

  for (int i = 0; node->op == op && i < 2 && node->in[i] != NULL; i++)
    if (graft_batch(node->in[i]) != graft_batch(y) ||
        graft_channels(node->in[i]) != graft_channels(y))
      return FALSE;
  return node->op == op && y->shape.rank > 2 && node->params.slice.rows == graft_batch(y) &&
         node->params.slice.first % graft_channels(y) == 0;
}
