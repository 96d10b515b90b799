/* A node is one operation of a graph, with its operands. */
#pragma once

#include "graph/op-table.h"
#include "graph/tensor.h"

struct GraftNode {
  GraftOp op;
  GraftParams params;
  GraftTensor *in[GRAFT_MAX_INPUTS];
  union {
    GraftTensor *out[GRAFT_MAX_OUTPUTS], *result;
  };
  guint block; /* counts from 1; 0 outside any block */
  gboolean backward;
};

const char *graft_op_name(GraftOp op);

/* The indices of the inputs that attention and its gradient share. */
typedef struct {
  int q, k, v, ranges, mask;
} GraftAttentionInputs;

GraftAttentionInputs graft_attention_inputs(const GraftNode *node);

/* Of a convolution; in either of its gradients, some of these are gradients. */
typedef struct {
  const GraftTensor *x, *y, *weight;
} GraftConvOperands;

GraftConvOperands graft_conv_operands(const GraftNode *node);

/* How the LoRA's matrices among its operands lie. It is all zeros if there are none. */
GraftLoraStack graft_node_lora_stack(const GraftNode *node);

/* The inputs, and then the results. */
static inline GraftTensor *
graft_node_operand(const GraftNode *node, int index)
{
  return index < GRAFT_MAX_INPUTS ? node->in[index] : node->out[index - GRAFT_MAX_INPUTS];
}

/* Whether the rows of operand @index may lie apart. */
gboolean graft_node_takes_pitch(const GraftNode *node, int index);

/* Where a slice's result lies in its operand, or a concatenation's operand @index in its result.
 * FALSE if that is no rectangle of rows and channels. */
gboolean graft_node_find_part(const GraftNode *node, int index, GraftCorner *corner);

/* Whether it is a slice or a concatenation whose result is already where its operands lie. */
gboolean graft_node_is_free(const GraftNode *node);

/* Whether the first result may take the very place of input @index. */
gboolean graft_node_may_overwrite(const GraftNode *node, int index);

/* The arithmetic that the definition asks for, whatever shortcut a back end takes. */
double graft_node_flops(const GraftNode *node);

/* A bit for each input whose tokens each lead to the same token of the result, and no other. */
guint graft_tokenwise_inputs(const GraftNode *node);

/* Whether @node is a GRAFT_OP_SLICE or GRAFT_OP_CONCAT, as @op says, along the tokens. */
gboolean graft_moves_tokens(const GraftNode *node, GraftOp op);

gboolean graft_has_same_tokens(const GraftTensor *a, const GraftTensor *b);
