/* Quantised weights, to the type that they are used in. A thread makes one pack. */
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

/* [outer, channels, taps] → [outer, taps, channels] */
INLINE void
store_taps_first(const GraftUnpackArguments &a, Place at, Pack pack)
{
#pragma unroll 1
  for (int64_t i = at.channel; i < at.channel + at.count; i++) {
    int within = i % (a.channels * a.taps);

    store_one(a.to, i - within + within % a.taps * a.channels + within / a.taps, pack[0]);
    pack = {pack[1], pack[2], pack[3], pack[4], pack[5], pack[6], pack[7]};
  }
}

KERNEL
unpack(GraftUnpackArguments a)
{
  Place at = place_at(0, thread_index() * PACK, a.count);
  Pack pack;

  if (at.channel >= a.count)
    return;
  if (a.block_shift == 0)
    pack = decode_fp8(a, at);
  else
    graft_decode_run(a.type,
                     global<const uint8_t>(a.from + (at.channel >> a.block_shift) * a.block_bytes),
                     at.channel & ((1 << a.block_shift) - 1), pack.v);
  if (a.taps > 1)
    store_taps_first(a, at, pack);
  else
    store(a.to, at, pack);
}
