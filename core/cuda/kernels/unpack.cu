/* Quantised weights, to the type that they are used in. A thread makes one pack. */
#include "cuda/kernels/unpack.cuh"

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

  if (at.channel >= a.count)
    return;

  Pack pack = decode(a, at);
  if (a.taps > 1)
    store_taps_first(a, at, pack);
  else
    store(a.to, at, pack);
}
