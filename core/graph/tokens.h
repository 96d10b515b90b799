/* How operations treat each sample's tokens, for the passes that drop or reorder them. */
#pragma once

#include "graph/node.h"

/* A bit for each input whose tokens each lead to the same token of the result, and no other. */
guint graft_tokenwise_inputs(const GraftNode *node);

/* Whether @node is a GRAFT_OP_SLICE or GRAFT_OP_CONCAT, as @op says, along the tokens. */
gboolean graft_moves_tokens(const GraftNode *node, GraftOp op);

gboolean graft_has_same_tokens(const GraftTensor *a, const GraftTensor *b);
