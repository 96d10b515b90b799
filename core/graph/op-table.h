/* The table of the operations that a back end implements. Brackets mark operands that may be
 * absent. The name of a gradient follows that of its operation.
 *
 * An operation with an addend gives its result plus that tensor. That is how residuals, adapters
 * and the sums of the backward pass cost no pass over memory of their own.
 *
 * Attention, and whatever has a scale, a shift or a sum for each sample, must mind its operands'
 * seams. Ranges, masks and denominators are always in the order of the samples. */
#pragma once

#include "graph/optimizers.h"
#include "graph/vocabulary.h"

#include <glib.h>

/* X(constant, kernel in either back end, name in profiles, its own function in gradient.c if it
 * needs one, operands, the rest of its GraftOpInfo). graph/operands.h explains the last two. */
/* clang-format off */
#define GRAFT_OPS(X)                                                                               \
  /* activation(scale·a·b + [bias] + [addend] + [left·right]). The last is a LoRA's term. */       \
  X(MATMUL, matmul, "matmul", derive_matmul,                                                       \
    INPUTS(MATMUL_ADDEND, MATMUL_A, MATMUL_B, MATMUL_BIAS, MATMUL_LEFT, MATMUL_RIGHT),             \
    .overwrites = IN(MATMUL_ADDEND), .pitched = ~(IN(MATMUL_LEFT) | IN(MATMUL_RIGHT)),             \
    .pitch_fits = matmul_takes_pitch,                                                              \
    .tokenwise = IN(MATMUL_ADDEND) | IN(MATMUL_A) | IN(MATMUL_LEFT),                               \
    .mixes_tokens = matmul_mixes_tokens, .flops = matmul_flops, .passes = IN(MATMUL_ADDEND))       \
  /* scale·conv(x) + [bias] + [addend]. Its operands lie where a matmul's do. */                   \
  X(CONV, conv, "conv", derive_conv, INPUTS(CONV_ADDEND, CONV_X, CONV_WEIGHT, CONV_BIAS),          \
    .overwrites = IN(CONV_ADDEND), .pitched = ~IN(CONV_WEIGHT), .flops = conv_flops,               \
    .frozen = IN(CONV_BIAS), .passes = IN(CONV_ADDEND))                                            \
  /* dx + [addend]. Its operands lie where the convolution's do. */                                \
  X(CONV_INPUT_GRAD, conv_input_grad, "conv-input-grad", NULL,                                     \
    INPUTS(CONV_INPUT_GRAD_ADDEND, CONV_INPUT_GRAD_DY, CONV_INPUT_GRAD_WEIGHT),                    \
    .overwrites = IN(CONV_INPUT_GRAD_ADDEND), .pitched = ~IN(CONV_INPUT_GRAD_WEIGHT),              \
    .flops = conv_flops)                                                                           \
  X(CONV_WEIGHT_GRAD, conv_weight_grad, "conv-weight-grad", NULL,                                  \
    INPUTS(CONV_WEIGHT_GRAD_DY, CONV_WEIGHT_GRAD_X), .flops = conv_flops)                          \
  /* With [ranges] and [mask]. It also gives log2 of each softmax's denominator. */                \
  X(ATTENTION, attention, "attention", NULL,                                                       \
    INPUTS(ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_RANGES, ATTENTION_MASK)                \
      RESULTS(ATTENTION_Y, ATTENTION_DENOMINATORS),                                                \
    .pitched = IN(ATTENTION_Q) | IN(ATTENTION_K) | IN(ATTENTION_V) | OUT(RESULT),                  \
    .tokenwise = IN(ATTENTION_Q), .mixes_tokens = attention_mixes_tokens,                          \
    .flops = attention_flops,                                                                      \
    .gradient = {IN(ATTENTION_Q) | IN(ATTENTION_K) | IN(ATTENTION_V), GRAFT_OP_ATTENTION_GRAD,     \
      {DY, IN(ATTENTION_Q), IN(ATTENTION_K), IN(ATTENTION_V), OUT(ATTENTION_Y),                    \
       OUT(ATTENTION_DENOMINATORS), IN(ATTENTION_RANGES), IN(ATTENTION_MASK)}})                    \
  X(ATTENTION_GRAD, attention_grad, "attention-grad", NULL,                                        \
    INPUTS(ATTENTION_GRAD_DY, ATTENTION_GRAD_Q, ATTENTION_GRAD_K, ATTENTION_GRAD_V,                \
      ATTENTION_GRAD_Y, ATTENTION_GRAD_DENOMINATORS, ATTENTION_GRAD_RANGES, ATTENTION_GRAD_MASK)   \
      RESULTS(ATTENTION_GRAD_DQ, ATTENTION_GRAD_DK, ATTENTION_GRAD_DV),                            \
    .pitched = ~(IN(ATTENTION_GRAD_DENOMINATORS) | IN(ATTENTION_GRAD_RANGES) |                     \
      IN(ATTENTION_GRAD_MASK)), .flops = attention_flops)                                          \
  /* activation(gain·normalised(x) + bias), and each group's mean and 1 / deviation */             \
  X(GROUP_NORM, group_norm, "group-norm", NULL,                                                    \
    INPUTS(GROUP_NORM_X, GROUP_NORM_GAIN, GROUP_NORM_BIAS)                                         \
      RESULTS(GROUP_NORM_Y, GROUP_NORM_STATISTICS), .overwrites = IN(GROUP_NORM_X),                \
    .pitched = IN(GROUP_NORM_X), .frozen = IN(GROUP_NORM_GAIN) | IN(GROUP_NORM_BIAS),              \
    .gradient = {IN(GROUP_NORM_X), GRAFT_OP_GROUP_NORM_GRAD, {SO_FAR, DY, IN(GROUP_NORM_X),        \
      IN(GROUP_NORM_GAIN), IN(GROUP_NORM_BIAS), OUT(GROUP_NORM_STATISTICS)}})                      \
  X(GROUP_NORM_GRAD, group_norm_grad, "group-norm-grad", NULL,                                     \
    INPUTS(GROUP_NORM_GRAD_ADDEND, GROUP_NORM_GRAD_DY, GROUP_NORM_GRAD_X, GROUP_NORM_GRAD_GAIN,    \
      GROUP_NORM_GRAD_BIAS, GROUP_NORM_GRAD_STATISTICS),                                           \
    .overwrites = IN(GROUP_NORM_GRAD_ADDEND) | IN(GROUP_NORM_GRAD_DY),                             \
    .pitched = IN(GROUP_NORM_GRAD_ADDEND) | IN(GROUP_NORM_GRAD_X))                                 \
  /* All but x may be absent. It may go on to modulate, or else to rotate by neighbours. */        \
  X(LAYER_NORM, layer_norm, "layer-norm", NULL,                                                    \
    INPUTS(LAYER_NORM_X, LAYER_NORM_GAIN, LAYER_NORM_BIAS, LAYER_NORM_SCALE, LAYER_NORM_SHIFT,     \
      LAYER_NORM_ADDEND, LAYER_NORM_ANGLES),                                                       \
    .overwrites = IN(LAYER_NORM_X) | IN(LAYER_NORM_ADDEND), .pitched = ALL_OPERANDS,               \
    .tokenwise = IN(LAYER_NORM_X) | IN(LAYER_NORM_ADDEND) | IN(LAYER_NORM_ANGLES),                 \
    .broadcast = IN(LAYER_NORM_SCALE), .frozen = IN(LAYER_NORM_GAIN) | IN(LAYER_NORM_BIAS),        \
    .passes = IN(LAYER_NORM_ADDEND),                                                               \
    .gradient = {IN(LAYER_NORM_X), GRAFT_OP_LAYER_NORM_GRAD, {SO_FAR, DY, IN(LAYER_NORM_X),        \
      IN(LAYER_NORM_GAIN), IN(LAYER_NORM_SCALE), IN(LAYER_NORM_ANGLES)}})                          \
  X(LAYER_NORM_GRAD, layer_norm_grad, "layer-norm-grad", NULL,                                     \
    INPUTS(LAYER_NORM_GRAD_ADDEND, LAYER_NORM_GRAD_DY, LAYER_NORM_GRAD_X, LAYER_NORM_GRAD_GAIN,    \
      LAYER_NORM_GRAD_SCALE, LAYER_NORM_GRAD_ANGLES),                                              \
    .overwrites = IN(LAYER_NORM_GRAD_ADDEND) | IN(LAYER_NORM_GRAD_DY), .pitched = ALL_OPERANDS)    \
  /* [factor]·activation(x + [bias]) */                                                            \
  X(ACTIVATE, activate, "activate", NULL, INPUTS(ACTIVATE_X, ACTIVATE_FACTOR, ACTIVATE_BIAS),      \
    .overwrites = IN(ACTIVATE_X) | IN(ACTIVATE_FACTOR), .pitched = ALL_OPERANDS,                   \
    .tokenwise = IN(ACTIVATE_X) | IN(ACTIVATE_FACTOR),                                             \
    .gradient = {IN(ACTIVATE_X) | IN(ACTIVATE_FACTOR), GRAFT_OP_ACTIVATE_GRAD,                     \
      {DY, IN(ACTIVATE_X), IN(ACTIVATE_FACTOR), IN(ACTIVATE_BIAS)}})                               \
  X(ACTIVATE_GRAD, activate_grad, "activate-grad", NULL,                                           \
    INPUTS(ACTIVATE_GRAD_DY, ACTIVATE_GRAD_X, ACTIVATE_GRAD_FACTOR, ACTIVATE_GRAD_BIAS)            \
      RESULTS(ACTIVATE_GRAD_DX, ACTIVATE_GRAD_DFACTOR),                                            \
    .overwrites = IN(ACTIVATE_GRAD_DY) | IN(ACTIVATE_GRAD_X), .pitched = ALL_OPERANDS)             \
  /* One half of x + [bias], times the activation of the other half */                             \
  X(GATE, gate, "gate", NULL, INPUTS(GATE_X, GATE_BIAS), .pitched = ALL_OPERANDS,                  \
    .tokenwise = IN(GATE_X),                                                                       \
    .gradient = {IN(GATE_X), GRAFT_OP_GATE_GRAD, {DY, IN(GATE_X), IN(GATE_BIAS)}})                 \
  X(GATE_GRAD, gate_grad, "gate-grad", NULL, INPUTS(GATE_GRAD_DY, GATE_GRAD_X, GATE_GRAD_BIAS),    \
    .overwrites = IN(GATE_GRAD_X), .pitched = ALL_OPERANDS)                                        \
  X(ADD, add, "add", NULL, INPUTS(ADD_A, ADD_B), .overwrites = IN(ADD_A) | IN(ADD_B),              \
    .pitched = ALL_OPERANDS, .tokenwise = IN(ADD_A) | IN(ADD_B), .passes = IN(ADD_A) | IN(ADD_B))  \
  /* x·(offset + [scale]) + [shift] + [addend] */                                                  \
  X(MODULATE, modulate, "modulate", derive_modulation,                                             \
    INPUTS(MODULATE_ADDEND, MODULATE_X, MODULATE_SCALE, MODULATE_SHIFT),                           \
    .overwrites = IN(MODULATE_ADDEND) | IN(MODULATE_X), .pitched = ALL_OPERANDS,                   \
    .tokenwise = IN(MODULATE_ADDEND) | IN(MODULATE_X), .passes = IN(MODULATE_ADDEND),              \
    .broadcast = IN(MODULATE_SCALE) | IN(MODULATE_SHIFT))                                          \
  /* The sum of x·[factor] over each result row's share of the rows */                             \
  X(SUM_PER_SAMPLE, sum_per_sample, "sum-per-sample", NULL,                                        \
    INPUTS(SUM_PER_SAMPLE_X, SUM_PER_SAMPLE_FACTOR), .pitched = ALL_OPERANDS)                      \
  /* The columns of a and b side by side */                                                        \
  X(CONCAT, concat, "concat", derive_concat, INPUTS(CONCAT_A, CONCAT_B), .pitched = ALL_OPERANDS,  \
    .pitch_fits = move_takes_pitch, .tokenwise = IN(CONCAT_A) | IN(CONCAT_B),                      \
    .mixes_tokens = concat_mixes_tokens)                                                           \
  /* Some columns of x, in the result's type. x lies where a concatenation's a does. */            \
  X(SLICE, slice, "slice", NULL, INPUTS(SLICE_X), .pitched = ALL_OPERANDS,                         \
    .pitch_fits = move_takes_pitch, .gradient = {IN(SLICE_X), GRAFT_OP_SLICE_GRAD, {SO_FAR, DY}})  \
  X(SLICE_GRAD, slice_grad, "slice-grad", NULL, INPUTS(SLICE_GRAD_ADDEND, SLICE_GRAD_DY),          \
    .overwrites = IN(SLICE_GRAD_ADDEND), .pitched = ALL_OPERANDS, .pitch_fits = move_takes_pitch)  \
  /* The gradient of what no slice takes */                                                        \
  X(ZEROS, zeros, "zeros", NULL, NO_INPUTS, .pitched = ALL_OPERANDS)                               \
  /* Each 2×2 pixels as one, and the reverse */                                                    \
  X(PATCH, patch, "patch", NULL, INPUTS(PATCH_X),                                                  \
    .gradient = {IN(PATCH_X), GRAFT_OP_UNPATCH, {DY}})                                             \
  X(UNPATCH, patch, "unpatch", NULL, INPUTS(UNPATCH_X),                                            \
    .gradient = {IN(UNPATCH_X), GRAFT_OP_PATCH, {DY}})                                             \
  /* The cosine and sine for each pair of a head's channels, and x with each pair turned */        \
  X(ANGLES, angles, "angles", NULL, INPUTS(ANGLES_POSITIONS), )                                    \
  X(ROTATE, rotate, "rotate", derive_rotation, INPUTS(ROTATE_X, ROTATE_ANGLES),                    \
    .overwrites = IN(ROTATE_X), .tokenwise = IN(ROTATE_X) | IN(ROTATE_ANGLES))                     \
  /* Each pixel twice each way, cropped to the result's size */                                    \
  X(UPSAMPLE, upsample, "upsample", NULL, INPUTS(UPSAMPLE_X),                                      \
    .gradient = {IN(UPSAMPLE_X), GRAFT_OP_UPSAMPLE_GRAD, {DY}})                                    \
  X(UPSAMPLE_GRAD, upsample_grad, "upsample-grad", NULL, INPUTS(UPSAMPLE_GRAD_DY),                 \
    .pitched = ALL_OPERANDS)                                                                       \
  /* A row of the table of tokens for each id, plus one of the [positions] */                      \
  X(EMBED, embed, "embed", NULL, INPUTS(EMBED_IDS, EMBED_TOKENS, EMBED_POSITIONS), )               \
  /* Writes each row of x to its index in a KV cache, whose other rows stay as they are */         \
  X(INDEX_COPY, index_copy, "index-copy", NULL, INPUTS(INDEX_COPY_INDICES, INDEX_COPY_X), )        \
  /* Cosines, then sines, for each sample's time */                                                \
  X(SINUSOID, sinusoid, "sinusoid", NULL, INPUTS(SINUSOID_TIMES), )                                \
  /* Linear attention by the gated delta rule. It has no gradient. */                              \
  X(DELTA_RULE, delta_rule, "delta-rule", NULL,                                                    \
    INPUTS(DELTA_RULE_Q, DELTA_RULE_K, DELTA_RULE_V, DELTA_RULE_A, DELTA_RULE_B,                   \
      DELTA_RULE_DT_BIAS, DELTA_RULE_A_LOG), )                                                     \
  /* Each sample's weighted MSE */                                                                 \
  X(LOSS, loss, "loss", NULL, INPUTS(LOSS_PREDICTION, LOSS_TARGET, LOSS_WEIGHTS),                  \
    .frozen = IN(LOSS_TARGET) | IN(LOSS_WEIGHTS),                                                  \
    .gradient = {IN(LOSS_PREDICTION), GRAFT_OP_LOSS_GRAD, {DY, IN(LOSS_PREDICTION),                \
      IN(LOSS_TARGET), IN(LOSS_WEIGHTS)}})                                                         \
  X(LOSS_GRAD, loss_grad, "loss-grad", NULL,                                                       \
    INPUTS(LOSS_GRAD_DY, LOSS_GRAD_PREDICTION, LOSS_GRAD_TARGET, LOSS_GRAD_WEIGHTS),               \
    .overwrites = IN(LOSS_GRAD_PREDICTION))                                                        \
  /* Adds x to a tensor of the parameter buffer */                                                 \
  X(ACCUMULATE, accumulate, "accumulate", NULL, INPUTS(ACCUMULATE_X), )                            \
  /* The Euclidean norm of all of x */                                                             \
  X(NORM, norm, "norm", NULL, INPUTS(NORM_X), )                                                    \
  /* x with some elements zeroed and the rest scaled up, + [addend] */                             \
  X(DROPOUT, dropout, "dropout", NULL, INPUTS(DROPOUT_ADDEND, DROPOUT_X, DROPOUT_KEY),             \
    .overwrites = IN(DROPOUT_ADDEND) | IN(DROPOUT_X),                                              \
    .gradient = {IN(DROPOUT_X), GRAFT_OP_DROPOUT, {SO_FAR, DY, IN(DROPOUT_KEY)}})                  \
  /* Each matrix of x transposed */                                                                \
  X(TRANSPOSE, transpose, "transpose", derive_transpose, INPUTS(TRANSPOSE_X), )                    \
  /* For each row, numerator / √(Σ weight² + Σ [a]·[b]), or 0 */                                   \
  X(INVERSE_NORMS, inverse_norms, "inverse-lengths", NULL,                                         \
    INPUTS(INVERSE_NORMS_WEIGHT, INVERSE_NORMS_A, INVERSE_NORMS_B), )                              \
  /* The EMA. Only it and the optimizers after it write the masters, the state and the average. */ \
  X(AVERAGE, average, "average", NULL, INPUTS(AVERAGE_MASTERS, AVERAGE_NORM, AVERAGE_SETTINGS), )

/* These come only into the graphs of a back end whose GraftCapabilities ask for them. */
#define GRAFT_OPTIONAL_OPS(X)                                                                      \
  /* h = scale·x·Aᵀ, the left of a matmul. That matmul's rule derives this too. */                 \
  X(LORA_DOWN, lora_down, "lora-down", NULL, INPUTS(LORA_DOWN_X, LORA_DOWN_A),                     \
    .pitched = IN(LORA_DOWN_X), .tokenwise = IN(LORA_DOWN_X), .flops = lora_flops)                 \
  /* dh = scale·dy·B, and dyᵀ·h onto the gradient of B, in one pass over dy */                     \
  X(LORA_UP_GRAD, lora_up_grad, "lora-up-grad", NULL,                                              \
    INPUTS(LORA_UP_GRAD_DY, LORA_UP_GRAD_B, LORA_UP_GRAD_H)                                        \
      RESULTS(LORA_UP_GRAD_DH, LORA_UP_GRAD_DB),                                                   \
    .pitched = IN(LORA_UP_GRAD_DY), .flops = lora_flops)                                           \
  /* dhᵀ·x onto the gradient of A */                                                               \
  X(LORA_DOWN_GRAD, lora_down_grad, "lora-down-grad", NULL,                                        \
    INPUTS(LORA_DOWN_GRAD_X, LORA_DOWN_GRAD_DH), .pitched = IN(LORA_DOWN_GRAD_X),                  \
    .flops = lora_flops)                                                                           \
  /* A bit for each query and key that see each other, in rows by query and [by key] */            \
  X(MASK_BITS, mask_bits, "attention-mask", NULL,                                                  \
    INPUTS(MASK_BITS_RANGES, MASK_BITS_MASK) RESULTS(MASK_BITS_BY_QUERY, MASK_BITS_BY_KEY), )
/* clang-format on */

#define GRAFT_OP_CONSTANT(id, ...) GRAFT_OP_##id,
typedef enum {
  GRAFT_OPS(GRAFT_OP_CONSTANT) GRAFT_OPTIMIZERS(GRAFT_OP_CONSTANT)
    GRAFT_OPTIONAL_OPS(GRAFT_OP_CONSTANT) GRAFT_N_OPS
} GraftOp;

/* Layers that share a matmul each have their own LoRA. Its A, or its B, is then a stack of matrices
 * that lie at equal distances in the parameter buffer, and each B gives its own columns. */
typedef struct {
  int count;  /* 0 without a LoRA */
  int stride; /* in elements */
} GraftLoraStack;

typedef union {
  struct {
    gint64 m, n, k; /* the result is [m, n] */
    gboolean transpose_a, transpose_b;
    float scale;
    GraftActivation activation;
    GraftLoraStack stack; /* of the right, which is Bᵀ if b is transposed, and A if not */
  } matmul;
  struct {
    GraftLoraStack stack;
    float scale;
  } lora;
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
