/* What all of attention's kernels share. */
#pragma once

#include "cuda/attention/arguments.h"
#include "cuda/kernels/attention-machine.cuh"

using Attention = GraftAttentionArguments;

constexpr int TILE = GRAFT_FLASH_TILE;

INLINE int
padded(int tokens)
{
  return (tokens + TILE - 1) & -TILE;
}

/* In a grid of [anything, heads, samples]. */
INLINE unsigned
head_index(const Attention &a)
{
  return blockIdx.z * a.heads + blockIdx.y;
}

/* The bits of a word below @bit, which may lie outside it. */
INLINE uint32_t
bits_below(int bit)
{
  return bit >= 32 ? ~0U : (1U << max(bit, 0)) - 1;
}

INLINE bool
is_present(uint64_t mask, unsigned sample, int keys, int key)
{
  return key < keys && (mask == 0 || global<const int32_t>(mask)[sample * keys + key] != 0);
}

/* One operand of one head. A token's size is its largest magnitude, or in dy the sum of them. Keys
 * and values that the mask hides do not count. */
struct Survey {
  float peak, logarithms, count; /* the largest size, the sum of log2 of each, and the tokens */
  int operand;

  /* All of the warp must come here, with one head for each eight lanes. */
  INLINE Survey(const Attention &a, unsigned head, int operand) : operand(operand)
  {
    constexpr int SHARES = GRAFT_SURVEY_SHARES;
    float4 share = global<const float4>(
      a.surveys)[(head * GRAFT_N_SURVEYED + operand) * SHARES + threadIdx.x % SHARES];

    peak = warp_maximum<SHARES>(share.x);
    logarithms = warp_sum<SHARES>(share.y);
    count = warp_sum<SHARES>(share.z);
  }

  /* log2 of the peak over the geometric mean, which a few huge tokens hardly move. */
  INLINE float spread() const
  {
    return __log2f(peak) - __fdividef(logarithms, count);
  }

  /* The power of two by which 8-bit attention scales the operand. It leaves sizes of k below 1/2,
   * and so below 1 when centred, of v below 2^4, of q below 2^-5 and of dy below 2^7. The backward
   * pass's weights sum to 2^3. So the gradients of a query's scores sum to less than
   * 2 · 2^3 · 2^7 · 2^4 = 2^15 in magnitude, and neither that, nor dq, nor dk or dv over a tile of
   * 2^5 queries can overflow fp16, whatever the values. */
  INLINE float factor() const
  {
    int limit = operand == GRAFT_SURVEY_K   ? -1
                : operand == GRAFT_SURVEY_V ? 4
                : operand == GRAFT_SURVEY_Q ? -5
                                            : 7;
    int exponent = min(max((__float_as_int(peak) >> 23) - 126, -60), 60);

    return __int_as_float((127 + limit - exponent) << 23);
  }
};

constexpr int WEIGHT_EXPONENT = 3;

/* How a query's dq is held in integers. */
struct alignas(16) Units {
  float factor;   /* from what the tensor cores give to the sums' units */
  float fineness; /* or 0, if this head needs no remainders */
  float unit;     /* what 1 in the sums stands for; NaN once a term was not finite */
};

/* Where channel 0 of @query lies among the sums of dq. They are in the order of the fragments, so
 * that a warp adds to 128 neighbouring bytes: [16 queries][8 channels][register][lane]. */
INLINE uint64_t
sum_index(const Attention &a, unsigned query)
{
  return (uint64_t) (head_index(a) * padded(a.queries) + query / 16 * 16) *
           (unsigned) a.padded_size +
         (query / 8 % 2 * 64 + query % 8 * 4);
}
