/* The operations that a back end implements. Brackets event operands that may be absent.
 *
 * An operation with an addend gives its result plus that tensor. That is how residuals, adapters
 * and the sums of the backward pass cost no pass over memory of their own.
 *
 * Attention, and whatever has a scale, a shift or a sum for each sample, must mind its operands'
 * seams. Ranges, masks and denominators are always in the order of the samples. */
#pragma once

#include "graph/tensor.h"

#define GRAFT_MAX_INPUTS 8
#define GRAFT_MAX_OUTPUTS 3
#define GRAFT_N_OPERANDS (GRAFT_MAX_INPUTS + GRAFT_MAX_OUTPUTS)

typedef enum {
  GRAFT_OP_MATMUL,           /* [addend], a, b, [bias] → scale·a·b + bias */
  GRAFT_OP_CONV,             /* [addend], x, weight, [bias] → scale·conv(x) + bias */
  GRAFT_OP_CONV_INPUT_GRAD,  /* [addend], dy, weight → dx */
  GRAFT_OP_CONV_WEIGHT_GRAD, /* dy, x → dweight */
  GRAFT_OP_ATTENTION,      /* q, k, v, [ranges], [mask] → y, log2 of each softmax's denominator */
  GRAFT_OP_ATTENTION_GRAD, /* dy, q, k, v, y, denominators, [ranges], [mask] → dq, dk, dv */
  GRAFT_OP_GROUP_NORM,     /* x, gain, bias → activation(y), statistics */
  GRAFT_OP_GROUP_NORM_GRAD, /* [addend], dy, x, gain, bias, statistics → dx */
  GRAFT_OP_LAYER_NORM,      /* x, [gain], [bias], and what GraftNormInput lists → y */
  GRAFT_OP_LAYER_NORM_GRAD, /* [addend], dy, x, [gain], [scale], [angles] → dx */
  GRAFT_OP_ACTIVATE,        /* x, [factor], [bias] → factor·activation(x + bias) */
  GRAFT_OP_ACTIVATE_GRAD,   /* dy, x, [factor], [bias] → dx, [dfactor] */
  GRAFT_OP_GATE,            /* x, [bias] → one half of their sum · activation(the other half) */
  GRAFT_OP_GATE_GRAD,       /* dy, x, [bias] → dx */
  GRAFT_OP_ADD,             /* a, b → a + b */
  GRAFT_OP_MODULATE,        /* [addend], x, [scale], [shift] → x·(offset + scale) + shift */
  GRAFT_OP_SUM_PER_SAMPLE,  /* x, [factor] → the sum of x·factor over each row's share of rows */
  GRAFT_OP_CONCAT,          /* a, b → their columns side by side */
  GRAFT_OP_SLICE,           /* x → some of its columns, in the result's type */
  GRAFT_OP_SLICE_GRAD,      /* [addend], dy → dx */
  GRAFT_OP_ZEROS,           /* → the gradient of what no slice takes */
  GRAFT_OP_PATCH,           /* x → each 2×2 pixels as one */
  GRAFT_OP_UNPATCH,         /* the reverse */
  GRAFT_OP_ANGLES,        /* positions → the cosine and sine for each pair of a head's channels */
  GRAFT_OP_ROTATE,        /* x, angles → x with each pair turned */
  GRAFT_OP_UPSAMPLE,      /* x → each pixel twice each way, cropped to the result's size */
  GRAFT_OP_UPSAMPLE_GRAD, /* dy → dx */
  GRAFT_OP_EMBED,         /* ids, token table, [position table] → the sum of their rows */
  GRAFT_OP_SINUSOID,      /* [batch] → cosines, then sines */
  GRAFT_OP_LOSS,          /* prediction, target, weights → each sample's weighted MSE */
  GRAFT_OP_LOSS_GRAD,     /* dy, prediction, target, weights → dprediction */
  GRAFT_OP_ACCUMULATE,    /* x → adds it to a tensor of the parameter buffer */
  GRAFT_OP_NORM,          /* x → its Euclidean length */
  GRAFT_OP_DROPOUT,   /* [addend], x, key → x with some elements zeroed, and the rest raised */
  GRAFT_OP_TRANSPOSE, /* x → each of its matrices transposed */
  GRAFT_OP_INVERSE_LENGTHS, /* w, [a], [b] → numerator / √(Σ w² + Σ a·b) for each row, or 0 */

  /* Only these write the masters, the optimizer's state and the average. */
  GRAFT_OP_ADAMW,      /* gradients, their norm, settings → masters, state */
  GRAFT_OP_ADAMW_8BIT, /* the same three, tensors, levels → masters, state */
  GRAFT_OP_ADAFACTOR,  /* the same three, tensors → masters, state */
  GRAFT_OP_PRODIGY,    /* the same three → masters, state, its estimate */
  GRAFT_OP_AVERAGE,    /* masters, the gradients' norm, settings → average */
  GRAFT_N_OPS,
} GraftOp;

typedef union {
  struct {
    gint64 m, n, k; /* the result is [m, n] */
    gboolean transpose_a, transpose_b;
    float scale;
  } matmul;
  struct {
    int stride;
    int padding; /* above and to the left; the result's size implies the rest */
    float scale;
  } conv;
  struct {
    int heads;
    gboolean causal;
    float hidden; /* as in GraftAttentionMask */
  } attention;
  struct {
    int groups; /* in a layer norm, the parts of a row that are normalised apart and share a gain */
    float epsilon;
    GraftActivation activation;
    gboolean uncentred; /* divides by the root mean square, and subtracts no mean */
    float offset;       /* of the scale, if there is one */
  } norm;
  struct {
    GraftActivation activation;
    int half; /* that is activated: 0 or 1 */
  } gate;
  GraftActivation activation;
  float offset;
  struct {
    /* The operands are cut into so many: every row to move channels, the samples to move tokens,
     * and one to move across a seam. */
    gint64 rows;
    gint64 first; /* column */
  } slice;
  gboolean pixels_first; /* a patch is [2, 2, channels] rather than [channels, 2, 2] */
  GraftRotary rotary;
  struct {
    gboolean halves; /* pairs are half a head apart rather than neighbours */
    gboolean backward;
  } rotate;
  struct {
    float share;
    guint layer;
  } dropout;
  GraftMatrices matrices;
  float numerator;
  struct {
    int tensors;
    gint64 tiles;
  } update;
} GraftParams;

/* A layer norm may go on to do what GRAFT_OP_MODULATE does, or else GRAFT_OP_ROTATE by neighbours.
 */
typedef enum {
  GRAFT_NORM_SCALE = 3,
  GRAFT_NORM_SHIFT,
  GRAFT_NORM_ADDEND,
  GRAFT_NORM_ANGLES,
} GraftNormInput;

struct GraftNode {
  GraftOp op;
  GraftParams params;
  GraftTensor *in[GRAFT_MAX_INPUTS];
  GraftTensor *out[GRAFT_MAX_OUTPUTS];
  guint block; /* counts from 1; 0 outside any block */
  gboolean backward;
};

const char *graft_op_name(GraftOp op);

/* The operands that attention and its gradient share. */
typedef struct {
  int q, k, v, ranges, mask; /* indices of inputs */
} GraftAttentionInputs;

static inline GraftAttentionInputs
graft_attention_inputs(const GraftNode *node)
{
  return node->op == GRAFT_OP_ATTENTION ? (GraftAttentionInputs){0, 1, 2, 3, 4}
                                        : (GraftAttentionInputs){1, 2, 3, 6, 7};
}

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
