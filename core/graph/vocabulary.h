/* What graphs share with GPU kernels, which cannot include GLib. */
#pragma once

#include <stdint.h>

/* A function that the CPU and the GPU both compile. */
#ifdef __CUDACC__
#define GRAFT_ANYWHERE static __device__ __forceinline__
#else
#define GRAFT_ANYWHERE static inline __attribute__((always_inline))
#endif

typedef enum {
  GRAFT_F32,
  GRAFT_F16,
  GRAFT_BF16,
  GRAFT_I32,
  GRAFT_F64, /* only in files */
  /* The rest are quantised. Only frozen weights have them, and they are unpacked before use. */
  GRAFT_E4M3,
  GRAFT_E5M2,
  /* These come in blocks, each with scales of its own. */
  GRAFT_NF4,
  /* ComfyUI's formats, once they are repacked. */
  GRAFT_SCALED_E4M3,
  GRAFT_SCALED_E5M2,
  GRAFT_NVFP4,
  GRAFT_CONVROT,
  /* GGUF's. */
  GRAFT_Q8_0,
  GRAFT_Q4_0,
  GRAFT_Q4_1,
  GRAFT_Q5_0,
  GRAFT_Q5_1,
  GRAFT_Q2_K,
  GRAFT_Q3_K,
  GRAFT_Q4_K,
  GRAFT_Q5_K,
  GRAFT_Q6_K,
  /* Whole rows, as int8-rules.h lays them out. Activations have this type too. */
  GRAFT_INT8_ROWS,
} GraftDataType;

typedef enum {
  GRAFT_IDENTITY,
  GRAFT_SILU,
  GRAFT_GELU, /* the exact one, with erf */
  GRAFT_QUICK_GELU,
  GRAFT_TANH_GELU,
  GRAFT_TANH,
  GRAFT_RELU,
  GRAFT_SIGMOID,
  GRAFT_SITU,     /* 4·tanh(x / 4)·sigmoid(x) */
  GRAFT_SOFT_CAP, /* 25·tanh(x / 25), which goes with that */
} GraftActivation;

#define GRAFT_MAX_AXES 4

/* Rotary positions (Su et al., 2021). Each axis of a token's position turns its own run of a head's
 * channels, pair i of n by position / base^(i / n). */
typedef struct {
  int channels[GRAFT_MAX_AXES]; /* 0 after the last axis */
  double base;
} GraftRotary;

/* The order of a batch's rows: each sample's tokens before the seam, and then each one's after it.
 * Mostly it is all zeros, and one whole sample follows another. */
typedef struct {
  int64_t tokens, rows; /* before it, in one sample and in all */
} GraftSeam;

/* Each sample has so many @tokens. */
GRAFT_ANYWHERE int64_t
graft_seam_row(GraftSeam seam, int64_t tokens, int64_t sample, int64_t token)
{
  return token < seam.tokens ? sample * seam.tokens + token
                             : seam.rows + sample * (tokens - seam.tokens) + token - seam.tokens;
}

GRAFT_ANYWHERE int64_t
graft_seam_sample(GraftSeam seam, int64_t tokens, int64_t row)
{
  int is_before = seam.tokens > 0 && row < seam.rows;
  return (is_before ? row : row - seam.rows) / (is_before ? seam.tokens : tokens - seam.tokens);
}

/* How many of @count tokens from @token on lie in one run of rows. */
GRAFT_ANYWHERE int64_t
graft_seam_run(GraftSeam seam, int64_t token, int64_t count)
{
  return token < seam.tokens && seam.tokens < token + count ? seam.tokens - token : count;
}

/* Any number of matrices [rows, columns], each of whose entries is @depth values. */
typedef struct {
  int64_t rows, columns, depth;
} GraftMatrices;
