/* Between the host and the kernels: each kernel takes one of these structs, by value. Addresses
 * are the device's, and 0 stands for an operand that is absent. */
#pragma once

#include "graph/vocabulary.h"

#include <stdint.h>

#define GRAFT_CUDA_BLOCK 256 /* threads, in nearly all kernels */
#define GRAFT_CUDA_PACK 8    /* neighbouring channels that one thread takes */

/* A matrix of any type. Kernels that make one pack in each thread branch on the type as they run,
 * which costs them little and keeps them to one copy each. */
typedef struct {
  uint64_t address;
  int64_t pitch; /* between rows, in elements; 0 repeats one row */
  GraftDataType type;
  int16_t packed;  /* every pack is whole and aligned to 16 bytes */
  int16_t is_part; /* of a wider base, so its rows cannot be cut otherwise */
} GraftView;

/* Of a result. A thread makes one pack of one row. */
typedef struct {
  int64_t rows, channels;
  int64_t tokens; /* rows in one sample */
} GraftExtent;

/* y = [addend] + [x]·(offset + [scale]) + [shift], where scale and shift have a row a sample */
typedef struct {
  GraftExtent extent;
  GraftView y, addend, x, scale, shift;
  float offset;
  GraftSeam seam;
} GraftCombineArguments;

/* y = ([factor] + [its bias])·activation(x + [bias]), or its gradients dx and [dfactor] */
typedef struct {
  GraftExtent extent;
  GraftView x, factor, y, dy, dx, dfactor, bias, factor_bias;
  GraftActivation activation;
  int32_t lanes;  /* that share a row, if it has codes */
  uint64_t codes; /* y in GRAFT_INT8_ROWS */
} GraftActivateArguments;

typedef struct {
  int32_t rows, columns;
} GraftPixels;

typedef struct {
  GraftExtent extent;
  GraftView small, large;
  GraftPixels small_size, large_size;
} GraftUpsampleArguments;

typedef struct {
  GraftExtent extent;
  GraftView y, tokens, positions;
  uint64_t ids;
  int32_t vocabulary;
} GraftEmbedArguments;

typedef struct {
  GraftExtent extent;
  GraftView table, x;
  uint64_t indices;
  int32_t rows; /* of the table */
} GraftIndexCopyArguments;

typedef struct {
  GraftView y, times;
  int32_t batch, half;
} GraftSinusoidArguments;

typedef struct {
  GraftView y, q, k, v, a, b, dt_bias, a_log;
  int32_t batch, tokens, heads, key_heads, key_size, value_size;
} GraftDeltaRuleArguments;

typedef struct {
  GraftView pixels, patches;
  int64_t count;
  int32_t columns, channels; /* of the pixels */
  int32_t pixels_first, backward;
} GraftPatchArguments;

typedef struct {
  GraftView positions, angles;
  int64_t rows;
  GraftRotary rotary;
  double log_base;
} GraftAnglesArguments;

/* The extent is in heads. Where pairs are half a head apart, it covers the first halves. */
typedef struct {
  GraftExtent extent; /* with the heads of one token in place of a sample */
  GraftView x, y, angles;
  int32_t halves;
  float sign;
} GraftRotateArguments;

#define GRAFT_NORM_PACKS 3 /* that a lane of a layer norm holds in registers */

/* So many lanes take one of a row's groups, and the extent counts those. Its tokens are the whole
 * rows that share a scale. */
typedef struct {
  GraftExtent extent;
  GraftView x, gain, bias, y, dy, addend, scale, shift, angles;
  float epsilon, offset;
  int32_t uncentred, groups, head; /* angles repeat after so many channels */
  int32_t lanes;
  GraftSeam seam;
  uint64_t codes; /* y in GRAFT_INT8_ROWS */
} GraftLayerNormArguments;

/* Sums down the tokens of each sample. A block takes GRAFT_CUDA_STRIP packs of a chunk of rows, and
 * leaves two numbers for each channel; a second kernel adds those up in a fixed order. */
#define GRAFT_CUDA_STRIP 8

typedef struct {
  GraftExtent extent;
  GraftView x, factor, gain, bias, y, dy, addend;
  uint64_t partials;   /* [batch, chunks, channels, 2] */
  uint64_t statistics; /* [batch, groups, 2]: mean, 1 / deviation */
  uint64_t slopes;     /* [batch, groups, 2]: the means of dunit and of dunit·unit */
  int32_t chunk, chunks, groups;
  float epsilon;
  GraftActivation activation;
  GraftSeam seam; /* never in a group norm */
} GraftColumnArguments;

/* Lays the window of each of extent.rows pixels, from @first on, in a row of @windows. */
typedef struct {
  GraftExtent extent;
  GraftView source, windows;
  GraftPixels source_size, size;
  int64_t first;
  int32_t side, stride, padding;
  int32_t backward;  /* gathers the results that a pixel went into, for its gradient */
  int32_t taps_last; /* a row is [channels, taps] rather than [taps, channels] */
} GraftUnfoldArguments;

/* [outer, channels, taps] → [outer, taps, channels] */
typedef struct {
  GraftView from, to;
  int64_t count;
  int32_t channels, taps;
} GraftTapsArguments;

/* From a quantised type. A convolution's weights also get their taps first. */
typedef struct {
  GraftView to;
  uint64_t from;
  int64_t count;
  GraftDataType type;
  int32_t block_shift, block_bytes; /* a block has 2^shift values */
  int32_t channels, taps;
  float scale;
} GraftUnpackArguments;

/* Σ (a − [b])² over each sample, by gridDim.x blocks; then the root of that, or its weighted
 * mean */
typedef struct {
  GraftView a, b;
  uint64_t partials, weights, result;
  int64_t count;
  int32_t parts;
} GraftSquaresArguments;

typedef struct {
  GraftExtent extent; /* a row is a sample */
  GraftView prediction, target, dprediction;
  uint64_t dy, weights;
} GraftLossGradArguments;

typedef struct {
  GraftExtent extent;
  GraftView y, addend, x;
  uint64_t key;
  uint32_t layer;
  float share;
} GraftDropoutArguments;

typedef struct {
  GraftView x, y;
  GraftMatrices size;
  int64_t count;
} GraftTransposeArguments;

/* A warp takes a row. */
typedef struct {
  GraftView weight, a, b;
  uint64_t result;
  int64_t rows;
  float numerator;
} GraftInverseNormsArguments;

typedef struct {
  uint64_t gradients, norm, settings, tensors, levels, masters, state, estimate, partials;
  int64_t count;
  int32_t n_tensors, parts;
} GraftUpdateArguments;

typedef struct {
  uint64_t masters, norm, settings, average;
  int64_t count;
} GraftAverageArguments;

/* The kernels that take these, each with its arguments. Both sides declare them from this. */
/* clang-format off */
#define GRAFT_CUDA_KERNELS(X)                                                                      \
  X(combine, Combine) X(activate, Activate) X(activate_grad, Activate)                             \
  X(activate_and_quantise, Activate)                                                               \
  X(upsample, Upsample) X(upsample_grad, Upsample) X(embed, Embed) X(sinusoid, Sinusoid)           \
  X(patch, Patch) X(angles, Angles) X(rotate, Rotate) X(delta_rule, DeltaRule)                     \
  X(index_copy, IndexCopy)                                                                         \
  X(layer_norm, LayerNorm) X(layer_norm_grad, LayerNorm)                                           \
  X(layer_norm_fp16, LayerNorm) X(layer_norm_grad_fp16, LayerNorm)                                 \
  X(layer_norm_bf16, LayerNorm) X(layer_norm_grad_bf16, LayerNorm)                                 \
  X(sum_columns, Column) X(finish_columns, Column)                                                 \
  X(group_norm_moments, Column) X(group_norm_statistics, Column) X(group_norm, Column)             \
  X(group_norm_grad_sums, Column) X(group_norm_grad_slopes, Column) X(group_norm_grad, Column)     \
  X(unfold, Unfold) X(unfold_packed, Unfold) X(unfold_packed_taps_last, Unfold)                    \
  X(put_taps_first, Taps) X(unpack, Unpack)                                                        \
  X(sum_squares, Squares) X(finish_squares, Squares) X(loss_grad, LossGrad)                        \
  X(dropout, Dropout) X(transpose, Transpose) X(inverse_norms, InverseNorms)                       \
  X(adamw, Update) X(adamw_8bit, Update) X(adafactor, Update) X(average, Average)                  \
  X(prodigy_gather, Update) X(prodigy_conclude, Update) X(prodigy_move, Update)
/* clang-format on */
