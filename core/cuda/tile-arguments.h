/* As arguments.h, for the matmuls that Graft takes on tensor cores itself. */
#pragma once

#include "cuda/arguments.h"

#define GRAFT_TILE_SIDE 128 /* of the part of a matmul that a block makes */
#define GRAFT_TILE_STEP 64  /* bytes of its depth that pass through shared memory at a time */

/* y = scale · sums + [addend] + [bias] */
typedef struct {
  GraftView y, addend, bias;
  int32_t rows, columns;
  float scale;
} GraftTiledResult;

/* A matmul with windows that are never laid out. The weight is [out, taps, in]. */
typedef struct {
  GraftTiledResult result;
  GraftUnfoldArguments unfold;
  uint64_t weight;
} GraftConvolveArguments;

/* An operand of graph/int8.h. */
typedef struct {
  uint64_t codes; /* [lines, depth] */
  uint64_t steps; /* [groups, padded lines] */
  int32_t padded_lines;
} GraftCodes;

#define GRAFT_QUANTISED_COLUMNS 32 /* that a block takes */

typedef struct {
  GraftView source;
  GraftUnpackArguments packed; /* if it has an address, the values come from here */
  GraftCodes to;
  int32_t rows, columns, depth;
  int32_t is_weight;
} GraftQuantiseArguments;

typedef struct {
  GraftTiledResult result;
  GraftCodes x, weight;
  int32_t depth;
} GraftInt8Arguments;

/* clang-format off */
#define GRAFT_TILE_KERNELS(X)                                                                      \
  X(convolve_fp16, Convolve) X(convolve_grad_fp16, Convolve)                                       \
  X(convolve_bf16, Convolve) X(convolve_grad_bf16, Convolve)                                       \
  X(quantise_rows, Quantise) X(quantise_columns, Quantise) X(int8_matmul, Int8)
/* clang-format on */
