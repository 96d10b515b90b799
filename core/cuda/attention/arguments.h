/* As cuda/arguments.h, for attention. */
#pragma once

#include "cuda/arguments.h"

/* Turns ranges and a mask of keys into bits: [batch, queries, words of 32 keys], and the same with
 * queries and keys exchanged. */
typedef struct {
  uint64_t by_query, by_key, ranges, mask;
  int32_t batch, queries, keys, n_ranges;
} GraftMaskArguments;

/* A query sees the keys that all of these allow. */
typedef struct {
  uint64_t by_query, by_key; /* the bits above */
  uint64_t mask;             /* [batch, keys] integers */
  int32_t causal;
} GraftVisibility;

/* cuDNN is fastest with a padding mask, which hides the last keys. So it gets a copy of one
 * sample's keys and values, with those that the mask shows first and zeros after them. */
typedef struct {
  GraftView own[2], copies[2]; /* k and v, or dk and dv, which are copied back */
  uint64_t mask;
  uint64_t places;                 /* [keys]: each one's row in the copy */
  uint64_t query_count, key_count; /* an integer each */
  int32_t queries, keys, channels;
  int32_t backward;
} GraftCompactArguments;

/* Scores are [heads, chunk, keys], for some heads and queries of one sample. The other addresses
 * are those of the first of these heads and queries. */
typedef struct {
  GraftView scores, weights, dweights, dscores;
  GraftVisibility visible;
  uint64_t denominators, offsets;
  int32_t heads, chunk, keys, first_query;
  int32_t queries; /* between heads, in the denominators or the offsets */
  float scale;
} GraftSoftmaxArguments;

#define GRAFT_FLASH_ROWS 64 /* tokens that a block keeps, 16 in each warp */
#define GRAFT_FLASH_TILE 32 /* tokens that pass through shared memory at a time */

/* The head sizes that flash attention is compiled for. Others are padded to the next. */
#define GRAFT_FLASH_SIZES(X) X(48) X(64) X(80) X(128) X(160)
#define GRAFT_INT8_FLASH_SIZES(X) X(64) X(128)

/* The same for the atomic pass, with the keys of a block. Each size has the largest, which
 * comes first. */
#define GRAFT_ATOMIC_MOST_KEYS 128
#define GRAFT_INT8_ATOMIC_TILES(X) X(64, 128) X(64, 64) X(128, 128)
#define GRAFT_ATOMIC_TILES(X) X(48, 128) X(80, 128) GRAFT_INT8_ATOMIC_TILES(X)

/* The atomic pass's shared memory: its keys, and one stage on Turing or else two. A stage has a
 * tile's q, dy and offsets, the gradients of its scores with a flag for each warp, and in 8 bits
 * its codes and steps. */
#define GRAFT_ATOMIC_STAGE_BYTES(size, keys, int8) \
  (GRAFT_FLASH_TILE * (2 * (2 * (size) + 16) + 8 + 2 * (keys) + ((int8) ? (size) + 20 : 0)) + 16)
#define GRAFT_ATOMIC_SHARED_BYTES(size, keys, int8, stages) \
  ((keys) * (2 * (size) + 16) + GRAFT_ATOMIC_STAGE_BYTES(size, keys, int8) * (stages))

/* A survey finds how large the numbers of each head are, in so many shares of its tokens. It takes
 * the first two of these operands, or all. */
enum { GRAFT_SURVEY_K, GRAFT_SURVEY_V, GRAFT_SURVEY_Q, GRAFT_SURVEY_DY, GRAFT_N_SURVEYED };
#define GRAFT_SURVEY_SHARES 8
#define GRAFT_SURVEY_CHANNELS 128  /* of a head, at most */
#define GRAFT_QUANTISED_TOKENS 128 /* that a block of attention_quantise takes */

typedef struct {
  GraftView k, v, q, dy;
} GraftAttentionOperands;

/* Queries or keys in 8 bits. */
typedef struct {
  GraftView codes; /* [rows, heads · padded size] bytes, as half as many 16-bit numbers */
  uint64_t steps;  /* [batch, heads, padded tokens]: what a code of 1 stands for */
} GraftAttentionCodes;

/* All that a pass and the kernels around it share. Tokens are padded to whole tiles. */
typedef struct {
  GraftAttentionOperands in;
  GraftView y, dq, dk, dv;
  GraftVisibility visible;
  GraftSeam query_seam, key_seam;
  int32_t batch, heads, head_size, padded_size, queries, keys;
  float scale;
  uint64_t denominators;

  /* [batch, heads, padded queries, 2]: what the backward pass adds to a query's scores, −log2 of
   * the softmax's denominator, and to the gradients of its weights, −dy·y. */
  uint64_t offsets;

  /* A pass by key cuts the queries into 2^split parts. If there are several, it writes
   * [parts, 2, rows of keys, channels] in fp32, in place of dk and dv. */
  int32_t split;
  GraftView partial;

  /* The atomic pass: see kernels/flash-atomic.cu. */
  uint64_t surveys; /* [batch, heads, GRAFT_N_SURVEYED, shares, 4] */
  uint64_t units;   /* [batch, heads, padded queries, 4] */
  uint64_t sums, remainders;
  float fineness; /* so many of the remainders' units make one of the sums' */

  /* 8 bits: see kernels/flash-int8.cuh. */
  uint64_t key_sums; /* [batch, heads, shares, GRAFT_SURVEY_CHANNELS] */
  GraftAttentionOperands scaled;
  GraftAttentionCodes q_codes, k_codes;
} GraftAttentionArguments;

/* All but the flash kernels. */
/* clang-format off */
#define GRAFT_ATTENTION_KERNELS(X)                                                                 \
  X(attention_mask, Mask) X(softmax, Softmax) X(softmax_grad, Softmax)                             \
  X(attention_place_keys, Compact) X(attention_compact, Compact)                                   \
  X(attention_survey, Attention) X(attention_quantise, Attention) X(attention_offsets, Attention)  \
  X(attention_round_dq, Attention) X(attention_add_parts, Attention)
/* clang-format on */
