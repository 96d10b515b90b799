/* As cuda/arguments.h, for attention. */
#pragma once

#include "cuda/arguments.h"

/* Turns every rule on what a query sees into bits: [batch, queries, words of 32 keys], or with
 * queries and keys exchanged. */
typedef struct {
  uint64_t bits, ranges, mask;
  int32_t batch, queries, keys, n_ranges;
  int32_t causal, by_key;
} GraftMaskArguments;

/* The backward pass adds two numbers for each query, [batch, heads, padded queries, 2]: to its
 * scores, −log2 of the softmax's denominator, and to the gradients of its weights, −dy·y. */
typedef struct {
  GraftView y, dy;
  uint64_t denominators, offsets;
  int32_t batch, heads, head_size, queries, padded_queries;
  GraftSeam seam;
} GraftOffsetArguments;

/* Scores are [heads, chunk, keys], for some heads and queries of one sample. The other addresses
 * are those of the first of these heads and queries. */
typedef struct {
  GraftView scores, weights, dweights, dscores;
  uint64_t bits, denominators, offsets;
  int32_t heads, chunk, keys;
  int32_t queries; /* between heads, in the denominators or the offsets */
  float scale;
} GraftSoftmaxArguments;

#define GRAFT_FLASH_BLOCK 128 /* threads */
#define GRAFT_FLASH_ROWS 64   /* tokens that a block keeps in its registers */
#define GRAFT_FLASH_TILE 32   /* tokens that pass through shared memory at a time */

/* The head sizes that flash attention is compiled for. Others are padded to the next. */
#define GRAFT_FLASH_SIZES(X) X(48) X(64) X(80) X(128) X(160)

typedef struct {
  GraftView q, k, v, y, dy, dq, dk, dv;
  uint64_t bits, denominators, offsets;
  int32_t heads, head_size, queries, keys;
  float scale;
  GraftSeam query_seam, key_seam;
} GraftFlashArguments;

/* All but the flash kernels. */
#define GRAFT_ATTENTION_KERNELS(X) \
  X(attention_mask, Mask) X(attention_offsets, Offset) X(softmax, Softmax) X(softmax_grad, Softmax)
