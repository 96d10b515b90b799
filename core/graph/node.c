#include "graph/node.h"

static const struct {
  const char *name;
  guint overwrites; /* a bit for each input */
} ops[GRAFT_N_OPS] = {
  [GRAFT_OP_MATMUL] = {"matmul", 1},
  [GRAFT_OP_CONV] = {"conv", 1},
  [GRAFT_OP_CONV_INPUT_GRAD] = {"conv-input-grad", 1},
  [GRAFT_OP_CONV_WEIGHT_GRAD] = {"conv-weight-grad", 0},
  [GRAFT_OP_ATTENTION] = {"attention", 0},
  [GRAFT_OP_ATTENTION_GRAD] = {"attention-grad", 0},
  [GRAFT_OP_GROUP_NORM] = {"group-norm", 1},
  [GRAFT_OP_GROUP_NORM_GRAD] = {"group-norm-grad", 1 | 2},
  [GRAFT_OP_LAYER_NORM] = {"layer-norm", 1 | 1 << GRAFT_NORM_ADDEND},
  [GRAFT_OP_LAYER_NORM_GRAD] = {"layer-norm-grad", 1 | 2},
  [GRAFT_OP_ACTIVATE] = {"activate", 1 | 2},
  [GRAFT_OP_ACTIVATE_GRAD] = {"activate-grad", 1 | 2},
  [GRAFT_OP_GATE] = {"gate", 0},
  [GRAFT_OP_GATE_GRAD] = {"gate-grad", 2},
  [GRAFT_OP_ADD] = {"add", 1 | 2},
  [GRAFT_OP_MODULATE] = {"modulate", 1 | 2},
  [GRAFT_OP_SLICE_GRAD] = {"slice-grad", 1},
  [GRAFT_OP_PATCH] = {"patch", 0},
  [GRAFT_OP_UNPATCH] = {"unpatch", 0},
  [GRAFT_OP_ANGLES] = {"angles", 0},
  [GRAFT_OP_ROTATE] = {"rotate", 1},
  [GRAFT_OP_SUM_PER_SAMPLE] = {"sum-per-sample", 0},
  [GRAFT_OP_CONCAT] = {"concat", 0},
  [GRAFT_OP_SLICE] = {"slice", 0},
  [GRAFT_OP_UPSAMPLE] = {"upsample", 0},
  [GRAFT_OP_UPSAMPLE_GRAD] = {"upsample-grad", 0},
  [GRAFT_OP_EMBED] = {"embed", 0},
  [GRAFT_OP_SINUSOID] = {"sinusoid", 0},
  [GRAFT_OP_LOSS] = {"loss", 0},
  [GRAFT_OP_LOSS_GRAD] = {"loss-grad", 2},
  [GRAFT_OP_ACCUMULATE] = {"accumulate", 0},
  [GRAFT_OP_NORM] = {"norm", 0},
  [GRAFT_OP_DROPOUT] = {"dropout", 1 | 2},
  [GRAFT_OP_TRANSPOSE] = {"transpose", 0},
  [GRAFT_OP_INVERSE_LENGTHS] = {"inverse-lengths", 0},
  [GRAFT_OP_ADAMW] = {"adamw", 0},
  [GRAFT_OP_ADAMW_8BIT] = {"adamw-8bit", 0},
  [GRAFT_OP_ADAFACTOR] = {"adafactor", 0},
  [GRAFT_OP_PRODIGY] = {"prodigy", 0},
  [GRAFT_OP_AVERAGE] = {"average", 0},
};

const char *
graft_op_name(GraftOp op)
{
  return ops[op].name;
}

gboolean
graft_node_may_overwrite(const GraftNode *node, int index)
{
  /* The same tensor may also be an operand that is read all over, as in x + x·W. */
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (node->in[i] == node->in[index] && !(ops[node->op].overwrites & (1U << i)))
      return FALSE;
  return node->in[index] != NULL && graft_bytes(node->in[index]) == graft_bytes(node->out[0]);
}

static double
conv_flops(const GraftTensor *y, const GraftTensor *weight)
{
  return 2.0 * (double) graft_rows(y) * (double) graft_elements(weight);
}

static double
attention_flops(const GraftTensor *q, const GraftTensor *k)
{
  return 4.0 * (double) graft_elements(q) * (double) graft_tokens(k);
}

double
graft_node_flops(const GraftNode *node)
{
  switch (node->op) {
  case GRAFT_OP_MATMUL:
    return 2.0 * (double) graft_elements(node->out[0]) * (double) node->params.matmul.k;
  case GRAFT_OP_CONV:
    return conv_flops(node->out[0], node->in[2]);
  case GRAFT_OP_CONV_INPUT_GRAD:
    return conv_flops(node->in[1], node->in[2]);
  case GRAFT_OP_CONV_WEIGHT_GRAD:
    return conv_flops(node->in[0], node->out[0]);
  case GRAFT_OP_ATTENTION:
    return attention_flops(node->in[0], node->in[1]);
  case GRAFT_OP_ATTENTION_GRAD: /* four products; repeating the scores is no useful work */
    return 2 * attention_flops(node->in[1], node->in[2]);
  default:
    return 0;
  }
}
