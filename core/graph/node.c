#include "graph/node.h"

#include "graph/operands.h"

static gboolean
matmul_takes_pitch(const GraftNode *node, int index)
{
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gint64 width = index == MATMUL_A   ? (node->params.matmul.transpose_a ? m : k)
                 : index == MATMUL_B ? (node->params.matmul.transpose_b ? k : n)
                                     : n;

  return graft_channels(graft_node_operand(node, index)) == width;
}

/* Channels are moved row by row, and tokens sample by sample. */
static gboolean
move_takes_pitch(const GraftNode *node, int index)
{
  const GraftTensor *y = node->result;
  gboolean by_rows = node->params.slice.rows == graft_rows(y),
           by_samples = node->params.slice.first % graft_channels(y) == 0 &&
                        graft_rows(y) % node->params.slice.rows == 0;

  for (int i = 0; i < 2; i++) {
    by_rows &= node->in[i] == NULL || graft_rows(node->in[i]) == graft_rows(y);
    by_samples &= node->in[i] == NULL || graft_channels(node->in[i]) == graft_channels(y);
  }
  return by_rows || by_samples;
}

static gboolean
matmul_mixes_tokens(const GraftNode *node)
{
  return node->params.matmul.m != graft_rows(node->in[MATMUL_A]);
}

static gboolean
attention_mixes_tokens(const GraftNode *node)
{
  return node->params.attention.causal || node->in[ATTENTION_RANGES] != NULL;
}

static gboolean
concat_mixes_tokens(const GraftNode *node)
{
  return node->params.slice.rows != graft_rows(node->result);
}

static double
matmul_flops(const GraftNode *node)
{
  const GraftTensor *right = node->in[MATMUL_RIGHT];
  gint64 rank = right != NULL ? graft_elements(right) / node->params.matmul.n : 0;

  return 2.0 * (double) graft_elements(node->result) * (double) (node->params.matmul.k + rank);
}

static double
lora_flops(const GraftNode *node)
{
  const GraftTensor *factor =
    node->op == GRAFT_OP_LORA_DOWN_GRAD ? node->result : node->in[LORA_DOWN_A];

  return (node->op == GRAFT_OP_LORA_UP_GRAD ? 4 : 2) * (double) graft_rows(node->in[LORA_DOWN_X]) *
         (double) graft_elements(factor);
}

static double
conv_flops(const GraftNode *node)
{
  GraftConvOperands conv = graft_conv_operands(node);
  return 2.0 * (double) graft_rows(conv.y) * (double) graft_elements(conv.weight);
}

/* The backward pass has four matmuls. Repeating the scores is no useful work. */
static double
attention_flops(const GraftNode *node)
{
  GraftAttentionInputs in = graft_attention_inputs(node);
  double pairs = (double) graft_elements(node->in[in.q]) * (double) graft_tokens(node->in[in.k]);

  return (node->op == GRAFT_OP_ATTENTION ? 4 : 8) * pairs * (1 - node->params.attention.hidden);
}

#define OP_INFO(id, kernel, op_name, derive, operands, ...) {.name = (op_name), __VA_ARGS__},
#define OPTIMIZER_INFO(id, kernel, op_name, ...) {.name = (op_name)},

const GraftOpInfo graft_ops[GRAFT_N_OPS] = {GRAFT_OPS(OP_INFO) GRAFT_OPTIMIZERS(OPTIMIZER_INFO)
                                              GRAFT_OPTIONAL_OPS(OP_INFO)};

const char *
graft_op_name(GraftOp op)
{
  return graft_ops[op].name;
}

GraftAttentionInputs
graft_attention_inputs(const GraftNode *node)
{
  if (node->op == GRAFT_OP_ATTENTION)
    return (GraftAttentionInputs){ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_RANGES,
                                  ATTENTION_MASK};
  return (GraftAttentionInputs){ATTENTION_GRAD_Q, ATTENTION_GRAD_K, ATTENTION_GRAD_V,
                                ATTENTION_GRAD_RANGES, ATTENTION_GRAD_MASK};
}

GraftConvOperands
graft_conv_operands(const GraftNode *node)
{
  GraftTensor *const *in = node->in;

  if (node->op == GRAFT_OP_CONV)
    return (GraftConvOperands){in[CONV_X], node->result, in[CONV_WEIGHT]};
  if (node->op == GRAFT_OP_CONV_INPUT_GRAD)
    return (GraftConvOperands){node->result, in[CONV_INPUT_GRAD_DY], in[CONV_INPUT_GRAD_WEIGHT]};
  return (GraftConvOperands){in[CONV_WEIGHT_GRAD_X], in[CONV_WEIGHT_GRAD_DY], node->result};
}

GraftLoraStack
graft_node_lora_stack(const GraftNode *node)
{
  switch (node->op) {
  case GRAFT_OP_MATMUL:
    return node->params.matmul.stack;
  case GRAFT_OP_LORA_DOWN:
  case GRAFT_OP_LORA_UP_GRAD:
  case GRAFT_OP_LORA_DOWN_GRAD:
    return node->params.lora.stack;
  default:
    return (GraftLoraStack){0};
  }
}

gboolean
graft_node_takes_pitch(const GraftNode *node, int index)
{
  const GraftOpInfo *info = &graft_ops[node->op];
  return info->pitched & 1U << index && (info->pitch_fits == NULL || info->pitch_fits(node, index));
}

gboolean
graft_node_find_part(const GraftNode *node, int index, GraftCorner *corner)
{
  gboolean joins = node->op == GRAFT_OP_CONCAT;
  const GraftTensor *base = joins ? node->result : node->in[SLICE_X],
                    *part = joins ? node->in[index] : node->result;
  gint64 rows = node->params.slice.rows, channels = graft_channels(base);
  gint64 first =
    joins ? index * graft_elements(node->in[CONCAT_A]) / rows : node->params.slice.first;

  if (base->type != part->type)
    return FALSE;
  if (rows == graft_rows(base) && rows == graft_rows(node->in[CONCAT_A]) &&
      rows == graft_rows(part)) {
    *corner = (GraftCorner){0, first};
    return TRUE;
  }
  *corner = (GraftCorner){first / channels, 0};
  return graft_channels(part) == channels && graft_channels(node->in[CONCAT_A]) == channels &&
         first % channels == 0 && (rows == 1 || graft_rows(part) == graft_rows(base));
}

static gboolean
lies_at(const GraftTensor *part, const GraftTensor *within, GraftCorner corner)
{
  return part->base == graft_base(within) && part->corner.row == within->corner.row + corner.row &&
         part->corner.channel == within->corner.channel + corner.channel;
}

gboolean
graft_node_is_free(const GraftNode *node)
{
  GraftCorner corner;

  if (node->op == GRAFT_OP_SLICE)
    return graft_node_find_part(node, SLICE_X, &corner) &&
           lies_at(node->result, node->in[SLICE_X], corner);
  return node->op == GRAFT_OP_CONCAT && graft_node_find_part(node, CONCAT_B, &corner) &&
         lies_at(node->in[CONCAT_A], node->result, (GraftCorner){0}) &&
         lies_at(node->in[CONCAT_B], node->result, corner);
}

gboolean
graft_node_may_overwrite(const GraftNode *node, int index)
{
  /* The same tensor may also be an operand that is read all over, as in x + x·W. */
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (node->in[i] == node->in[index] && !(graft_ops[node->op].overwrites & IN(i)))
      return FALSE;
  return node->in[index] != NULL && graft_bytes(node->in[index]) == graft_bytes(node->result);
}

double
graft_node_flops(const GraftNode *node)
{
  return graft_ops[node->op].flops != NULL ? graft_ops[node->op].flops(node) : 0;
}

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
    if (node->in[i] != NULL &&
        ((inputs & IN(i) && !graft_has_same_tokens(node->in[i], node->result)) ||
         (info->broadcast & IN(i) && graft_tokens(node->in[i]) > 1)))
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
