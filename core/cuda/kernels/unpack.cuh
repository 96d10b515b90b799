/* The values of a quantised weight, a pack at a time. */
#pragma once

#include "cuda/kernels/pack.cuh"
#include "graph/blocks.h"

static_assert(GRAFT_RUN == PACK);

INLINE Pack
decode_fp8(const GraftUnpackArguments &a, Place at)
{
  uint64_t codes = 0;
  Pack pack;

  if (at.count == PACK && a.from % PACK == 0) {
    codes = *global<const uint64_t>(a.from + at.channel);
  } else {
#pragma unroll 1
    for (int i = at.count - 1; i >= 0; i--)
      codes = codes << 8 | global<const uint8_t>(a.from)[at.channel + i];
  }
  FOR_PACK (i)
    pack[i] = graft_widen_fp8(a.type, codes >> 8 * i & 255) * a.scale;
  return pack;
}

/* The weight counts as one row. */
INLINE Pack
decode(const GraftUnpackArguments &a, Place at)
{
  Pack pack;

  if (a.block_shift == 0)
    return decode_fp8(a, at);
  graft_decode_run(a.type,
                   global<const uint8_t>(a.from + (at.channel >> a.block_shift) * a.block_bytes),
                   at.channel & ((1 << a.block_shift) - 1), pack.v);
  return pack;
}
