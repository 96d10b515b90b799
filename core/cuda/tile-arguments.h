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
  int32_t height; /* of a block's tile: its side, or half that */
} GraftConvolveArguments;

/* Rows to GRAFT_INT8_ROWS. They are rotated, unless their columns have factors. */
typedef struct {
  GraftView source;
  GraftUnpackArguments packed; /* if it has an address, the values come from here */
  uint64_t codes, factors;
  int32_t rows, columns, divisor;
  int32_t lanes; /* that share a row */
} GraftQuantiseArguments;

/* One of a LoRA's matrices in 16 bits, or a stack of them: see GraftLoraStack. */
typedef struct {
  uint64_t address;
  int32_t rows, columns; /* of one */
  int32_t count, stride;
} GraftFactorStack;

#define GRAFT_TRANSPOSED_ROWS 128 /* of the weight, that a block takes */

/* What the backward pass needs of a weight in GRAFT_INT8_ROWS: its codes [columns, rows], with both
 * padded, and its steps end to end. A LoRA's A is rotated as the weight was, and transposed too. */
typedef struct {
  uint64_t weight, codes, steps;
  int32_t rows, columns;
  GraftFactorStack a;
  GraftView rotated_a;
} GraftTransposeCodesArguments;

/* activation(result + left · right), where the sums of the result are a · b. In int8 both have
 * steps, or else only a has, and the result is rotated. */
typedef struct {
  GraftTiledResult result;
  uint64_t a, b;
  int32_t a_pitch, b_pitch, depth;
  int32_t span; /* of that rotation, or 0 */
  GraftActivation activation;
  GraftView left;
  GraftFactorStack right; /* B, or A in the backward pass in 16 bits */
} GraftMatmulArguments;

#define GRAFT_MATMUL_ROWS 128
#define GRAFT_MATMUL_THREADS(columns) (columns)
#define GRAFT_MATMUL_SHARED(columns, generation) \
  ((GRAFT_MATMUL_ROWS + (columns)) * GRAFT_TILE_STEP * ((generation) >= 80 ? 3 : 2))

#define GRAFT_LORA_THREADS 128
#define GRAFT_LORA_TILE 64  /* rows and columns of x that pass through shared memory at a time */
#define GRAFT_LORA_RANKS 32 /* that a block takes */
#define GRAFT_LORA_MOST_TILES 8 /* across, for a block that sums a gradient */

/* The thin matmuls of a LoRA, in one pass over x or dy. A block takes so many tiles down and
 * across, and the grid is [chunks of the rank, strips of columns, bands of rows]. */
typedef struct {
  GraftView x, h;                 /* the second is what the gradient multiplies x by */
  GraftView y;                    /* scale · x · factor */
  GraftFactorStack factor;        /* A or B, which also gives the shape of the gradient */
  uint64_t gradient;              /* in fp32, laid out as the factor is */
  uint64_t row_sums, column_sums; /* each block's, of y and of the gradient */
  int32_t rows, down, across, strips, bands;
  int32_t is_of_b;
  int32_t width; /* of a row of those sums */
  float scale;
} GraftLoraArguments;

/* clang-format off */
#define GRAFT_TILE_KERNELS(X)                                                                      \
  X(convolve_fp16, Convolve) X(convolve_grad_fp16, Convolve)                                       \
  X(convolve_bf16, Convolve) X(convolve_grad_bf16, Convolve)                                       \
  X(quantise, Quantise) X(dequantise, Quantise) X(transpose_codes, TransposeCodes)                 \
  X(lora_add_parts, Lora)

/* These have other blocks, and those in bf16 need compute 8.0. */
#define GRAFT_LORA_KERNELS(X, type)                                                                \
  X(lora_down_##type, Lora) X(lora_up_grad_##type, Lora) X(lora_down_grad_##type, Lora)
#define GRAFT_MATMUL_KERNELS(X, type) X(matmul_##type, Matmul) X(matmul_grad_##type, Matmul)
/* clang-format on */
