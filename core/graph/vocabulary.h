/* What graphs share with GPU kernels, which cannot include GLib. */
#pragma once

#include <stdint.h>

/* A function that the processor and the card both compile. */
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
  /* The rest are quantised. Only frozen weights have them, and they are unpacked before use. */
  GRAFT_E4M3,
  GRAFT_E5M2,
  /* These come in blocks, each with scales of its own. All but the first are GGUF's. */
  GRAFT_NF4,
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
} GraftDataType;

typedef enum {
  GRAFT_IDENTITY,
  GRAFT_SILU,
  GRAFT_GELU, /* the exact one, with erf */
  GRAFT_QUICK_GELU,
  GRAFT_TANH_GELU,
  GRAFT_TANH,
  GRAFT_RELU,
} GraftActivation;

#define GRAFT_MAX_AXES 4

/* Rotary positions (Su et al., 2021). Each axis of a token's position turns its own run of a head's
 * channels, pair i of n by position / base^(i / n). */
typedef struct {
  int channels[GRAFT_MAX_AXES]; /* 0 after the last axis */
  double base;
} GraftRotary;

/* Any number of matrices [rows, columns], each of whose entries is @depth values. */
typedef struct {
  int64_t rows, columns, depth;
} GraftMatrices;
