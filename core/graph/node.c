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
  [GRAFT_OP_ZEROS] = {"zeros", 0},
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

static gboolean
matmul_takes_pitch(const GraftNode *node, int index)
{
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gint64 width = index == 1   ? (node->params.matmul.transpose_a ? m : k)
                 : index == 2 ? (node->params.matmul.transpose_b ? k : n)
                              : n;

  return graft_channels(graft_node_operand(node, index)) == width;
}

/* Channels are moved row by row, and tokens sample by sample. */
static gboolean
move_takes_pitch(const GraftNode *node)
{
  const GraftTensor *y = node->out[0];
  gboolean by_rows = node->params.slice.rows == graft_rows(y),
           by_samples = node->params.slice.first % graft_channels(y) == 0 &&
                        graft_rows(y) % node->params.slice.rows == 0;

  for (int i = 0; i < 2; i++) {
    by_rows &= node->in[i] == NULL || graft_rows(node->in[i]) == graft_rows(y);
    by_samples &= node->in[i] == NULL || graft_channels(node->in[i]) == graft_channels(y);
  }
  return by_rows || by_samples;
}

gboolean
graft_node_takes_pitch(const GraftNode *node, int index)
{
  switch (node->op) {
  case GRAFT_OP_MATMUL:
    return matmul_takes_pitch(node, index);
  case GRAFT_OP_CONV:
  case GRAFT_OP_CONV_INPUT_GRAD:
    return index != 2;
  case GRAFT_OP_CONCAT:
  case GRAFT_OP_SLICE:
  case GRAFT_OP_SLICE_GRAD:
    return move_takes_pitch(node);
  case GRAFT_OP_ATTENTION:
    return index < 3 || index == GRAFT_MAX_INPUTS;
  case GRAFT_OP_ATTENTION_GRAD:
    return index < 5 || index >= GRAFT_MAX_INPUTS;
  case GRAFT_OP_GROUP_NORM:
    return index == 0;
  case GRAFT_OP_GROUP_NORM_GRAD:
    return index == 0 || index == 2;
  case GRAFT_OP_LAYER_NORM:
  case GRAFT_OP_LAYER_NORM_GRAD:
  case GRAFT_OP_ACTIVATE:
  case GRAFT_OP_ACTIVATE_GRAD:
  case GRAFT_OP_GATE:
  case GRAFT_OP_GATE_GRAD:
  case GRAFT_OP_ADD:
  case GRAFT_OP_MODULATE:
  case GRAFT_OP_SUM_PER_SAMPLE:
  case GRAFT_OP_UPSAMPLE_GRAD:
  case GRAFT_OP_ZEROS:
    return TRUE;
  default:
    return FALSE;
  }
}

gboolean
graft_node_find_part(const GraftNode *node, int index, GraftCorner *corner)
{
  gboolean joins = node->op == GRAFT_OP_CONCAT;
  const GraftTensor *whole = joins ? node->out[0] : node->in[0],
                    *part = joins ? node->in[index] : node->out[0];
  gint64 rows = node->params.slice.rows, channels = graft_channels(whole);
  gint64 first = joins ? index * graft_elements(node->in[0]) / rows : node->params.slice.first;

  if (whole->type != part->type)
    return FALSE;
  if (rows == graft_rows(whole) && rows == graft_rows(node->in[0]) && rows == graft_rows(part)) {
    *corner = (GraftCorner){0, first};
    return TRUE;
  }
  *corner = (GraftCorner){first / channels, 0};
  return graft_channels(part) == channels && graft_channels(node->in[0]) == channels &&
         first % channels == 0 && (rows == 1 || graft_rows(part) == graft_rows(whole));
}

static gboolean
lies_at(const GraftTensor *part, const GraftTensor *within, GraftCorner corner)
{
  return part->whole == graft_whole(within) &&
         part->corner.row == within->corner.row + corner.row &&
         part->corner.channel == within->corner.channel + corner.channel;
}

gboolean
graft_node_is_free(const GraftNode *node)
{
  GraftCorner corner;

  if (node->op == GRAFT_OP_SLICE)
    return graft_node_find_part(node, 0, &corner) && lies_at(node->out[0], node->in[0], corner);
  return node->op == GRAFT_OP_CONCAT && graft_node_find_part(node, 1, &corner) &&
         lies_at(node->in[0], node->out[0], (GraftCorner){0}) &&
         lies_at(node->in[1], node->out[0], corner);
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
    return (1 - node->params.attention.hidden) * attention_flops(node->in[0], node->in[1]);
  case GRAFT_OP_ATTENTION_GRAD: /* four matmuls; repeating the scores is no useful work */
    return 2 * (1 - node->params.attention.hidden) * attention_flops(node->in[1], node->in[2]);
  default:
    return 0;
  }
}
