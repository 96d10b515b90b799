/* Recording operations. Each appends to its operands' graph, and returns the result. */
#pragma once

#include "graph/graph.h"

/* What a matmul may also do. Each pointer may be NULL. */
typedef struct {
  GraftTensor *bias;
  GraftTensor *addend;
  float scale;
} GraftEpilogue;

/* How a convolution's window moves over the image. */
typedef struct {
  int stride;
  int before, after; /* padding above and left, below and right */
} GraftConvGeometry;

/* @weight is [out, in], or [out, in, 1, 1]. */
GraftTensor *graft_op_linear(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue);

/* @weight is [out, in, side, side]. */
GraftTensor *graft_op_conv(GraftTensor *x, GraftTensor *weight, GraftConvGeometry geometry,
                           GraftEpilogue epilogue);

/* Which keys a query sees: those that pass every rule given. One that sees none gets zeros. */
typedef struct {
  gboolean causal;     /* none after itself */
  GraftTensor *ranges; /* [batch, queries, n, 2] integers: those from a first up to an end */
  GraftTensor *mask;   /* [batch, keys] integers: those that are not 0 */
  float hidden; /* the share of all pairs that the ranges rule out; only for counting the work */
} GraftAttentionMask;

/* Heads lie side by side in the channels. */
GraftTensor *graft_op_attention(GraftTensor *q, GraftTensor *k, GraftTensor *v, int heads,
                                GraftAttentionMask attention_mask);

#define GRAFT_MAX_DELTA_KEY_SIZE 256

/* Gated DeltaNet's attention (Yang et al., 2024). Each head of the values has a state S, which
 * every token in turn decays by exp(−exp(a_log)·softplus(a + dt_bias)) and then corrects toward S·k
 * = v by sigmoid(b). The result is S·q / √size, where q and k are scaled to length 1. */
typedef struct {
  GraftTensor *q, *k, *v;       /* each of the keys' heads serves as many of the values' in a row */
  GraftTensor *a, *b;           /* [batch, tokens, the values' heads] */
  GraftTensor *dt_bias, *a_log; /* [1, the values' heads] in fp32 */
  int key_heads;
} GraftDeltaRule;

GraftTensor *graft_op_delta_rule(GraftDeltaRule rule);

GraftTensor *graft_op_group_norm(GraftTensor *x, GraftTensor *gain, GraftTensor *bias, int groups,
                                 float epsilon, GraftActivation activation);
/* @gain and @bias may be NULL. */
GraftTensor *graft_op_layer_norm(GraftTensor *x, GraftTensor *gain, GraftTensor *bias,
                                 float epsilon);

/* Each run of channels as long as @gain is normalised on its own. */
GraftTensor *graft_op_rms_norm(GraftTensor *x, GraftTensor *gain, float epsilon);

GraftTensor *graft_op_activate(GraftTensor *x, GraftActivation activation);

/* activation(@gate) · @value, given apart or as the two halves of the channels. */
GraftTensor *graft_op_gated(GraftTensor *gate, GraftTensor *value, GraftActivation activation);
GraftTensor *graft_op_gate(GraftTensor *x, GraftActivation activation, int activated_half);

GraftTensor *graft_op_add(GraftTensor *a, GraftTensor *b);
/* Side by side, and a part of that, along the channels. @b is taken in as many rows as @a has. */
GraftTensor *graft_op_concat(GraftTensor *a, GraftTensor *b);
GraftTensor *graft_op_channels(GraftTensor *x, gint64 first, gint64 count);

/* The same along each sample's tokens. The part has @shape. */
GraftTensor *graft_op_join(GraftTensor *a, GraftTensor *b);
GraftTensor *graft_op_tokens(GraftTensor *x, gint64 first, GraftShape shape);

GraftTensor *graft_op_reshape(GraftTensor *x, GraftShape shape);

/* All rows of @a, then all of @b, as a table for graft_op_embed(). */
GraftTensor *graft_op_stack(GraftTensor *a, GraftTensor *b);

/* Each head of @size channels, @times in a row. */
GraftTensor *graft_op_repeat_heads(GraftTensor *x, gint64 size, int times);

/* Between [rows, columns, channels] and [rows / 2, columns / 2, 4 × channels]. */
GraftTensor *graft_op_patch(GraftTensor *x, gboolean pixels_first);
GraftTensor *graft_op_unpatch(GraftTensor *x, gboolean pixels_first);

/* Positions [batch, tokens, axes] → what graft_op_rotate() turns every head of a token by. */
GraftTensor *graft_op_angles(GraftTensor *positions, GraftRotary rotary);
GraftTensor *graft_op_rotate(GraftTensor *x, GraftTensor *angles, gboolean halves);

/* addend + x·(offset + scale) + shift. Each pointer may be NULL. */
typedef struct {
  float offset;
  GraftTensor *scale, *shift; /* [batch, channels], [1, channels] for all samples, or [batch, n,
                               * channels] for n equal runs of each sample's tokens */
  GraftTensor *addend;
} GraftModulation;

GraftTensor *graft_op_modulate(GraftTensor *x, GraftModulation modulation);

/* @x itself, if it has that type. */
GraftTensor *graft_op_cast(GraftTensor *x, GraftDataType type);

/* Makes the first @count masters ready for graft_graph_trained(). It comes first in a graph. */
void graft_op_round_masters(GraftGraph *graph, gint64 count);

/* @rows and @columns are twice those of @x, or one less. */
GraftTensor *graft_op_upsample(GraftTensor *x, gint64 rows, gint64 columns);

/* @positions may be NULL. */
GraftTensor *graft_op_embed(GraftTensor *ids, GraftTensor *tokens, GraftTensor *positions);

/* The first @rows of the table at @offset in the KV cache, as [1, rows, channels], once each row of
 * @x has been written to its index there. No two @indices are equal. It has no gradient. */
GraftTensor *graft_op_index_copy(gint64 offset, gint64 rows, GraftTensor *indices, GraftTensor *x);

GraftTensor *graft_op_sinusoid(GraftTensor *times, gint64 channels);
GraftTensor *graft_op_loss(GraftTensor *prediction, GraftTensor *target, GraftTensor *weights);

/* The rest are for adapters. */

/* scale·B·A */
typedef struct {
  GraftTensor *a, *b;
  float scale;
} GraftLowRank;

/* graft_op_linear() with one of @count @loras added to each equal run of its channels, as one
 * operation. It records nothing and returns NULL if the back end or the sizes do not allow that. */
GraftTensor *graft_op_lora_linear(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue,
                                  const GraftLowRank *loras, int count);

/* graft_op_linear() on each run of channels that is as long as @weight is wide. */
GraftTensor *graft_op_linear_parts(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue);

/* The result has @shape, and as many elements as @x. */
GraftTensor *graft_op_transpose(GraftTensor *x, GraftMatrices size, GraftShape shape);

/* Which elements go follows from @layer and from the 64 bits in @key. */
GraftTensor *graft_op_dropout(GraftTensor *x, GraftTensor *key, guint layer, float share);

/* These three give [1, channels] in fp32. The norms are those of @weight's rows, with Σ a·b added
 * to their squares if there are @a and @b [rows, any]. No gradient passes them. */
GraftTensor *graft_op_inverse_norms(GraftTensor *weight, GraftTensor *a, GraftTensor *b,
                                    float numerator);
GraftTensor *graft_op_fp32_row(GraftTensor *vector);
GraftTensor *graft_op_multiply_rows(GraftTensor *a, GraftTensor *b);
