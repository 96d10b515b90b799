/* The rotation and the rounding of graph/int8.h, for any kernel that has whole rows. */
#pragma once

#include "cuda/kernels/pack.cuh"
#include "graph/int8-rules.h"

static_assert(GRAFT_INT8_LONGEST_SPAN == 32 * PACK);

/* The warp's lanes hold neighbouring packs, and all of them come here. */
INLINE Pack
rotate_spans(Pack x, int span)
{
  FOR_UNROLLED (int i = 0; i < PACK; i += 4)
    graft_int8_rotate_four(&x[i], &x[i + 1], &x[i + 2], &x[i + 3]);
  if (span == 4)
    return x;
  FOR_UNROLLED (int i = 0; i < 4; i++) { /* two of the four are in the neighbouring lane */
    float low = x[i], high = x[i + 4];
    float opposite_low = __shfl_xor_sync(WHOLE_WARP, high, 1),
          opposite_high = __shfl_xor_sync(WHOLE_WARP, low, 1);

    x[i] = graft_int8_butterfly(low, opposite_low, high + opposite_high);
    x[i + 4] = graft_int8_butterfly(high, opposite_high, low + opposite_low);
  }
#pragma unroll 1
  for (int apart = 2; apart * PACK < span; apart *= 4)
    FOR_PACK (i) {
      float opposite = __shfl_xor_sync(WHOLE_WARP, x[i], 3 * apart);
      x[i] =
        graft_int8_butterfly(x[i], opposite, __shfl_xor_sync(WHOLE_WARP, x[i] + opposite, apart));
    }
  return x;
}

/* Writes @row of @codes from the packs that @source gives for each channel. The @team is at least a
 * warp. It goes over the row twice, to find its largest value and to round it, so the row should be
 * short enough for the team to find it in the cache. A team without @columns writes nothing. */
template <typename Source>
INLINE void
quantise_row(const Team &team, uint64_t codes, int64_t row, int columns, bool rotates, int divisor,
             Source source)
{
  int depth = graft_int8_depth(columns), span = graft_int8_span(columns);
  float largest = 0;

  codes += row * graft_int8_pitch(columns);
#pragma unroll 1
  for (int pass = 0; pass < 2; pass++) {
    float gain = graft_int8_gain(largest);

#pragma unroll 1
    for (int first = team.lane / 32 * 32 * PACK; first < depth; first += team.lanes * PACK) {
      int channel = first + threadIdx.x % 32 * PACK;
      Pack pack = channel < columns ? source(channel) : Pack{};
      uint32_t bytes[2] = {};

      if (rotates)
        pack = rotate_spans(pack, span);
      if (pass == 0) {
        FOR_PACK (i)
          largest = fmaxf(largest, graft_int8_magnitude(pack[i]));
      } else if (channel < depth) {
        FOR_PACK (i)
          bytes[i / 4] |= (__float2int_rn(gain * pack[i]) & 255U) << i % 4 * 8;
        *global<uint2>(codes + channel) = {bytes[0], bytes[1]};
      }
    }
    if (pass == 0)
      largest = team.maximum(largest);
  }
  if (team.lane == 0 && columns > 0)
    *global<float>(codes + depth) = graft_int8_step(largest, divisor);
}

/* The same for a @row of @y that the team has just stored, each lane the packs that it reads here.
 */
INLINE void
quantise_result(const Team &team, uint64_t codes, const GraftView &y, int64_t row, int columns)
{
  quantise_row(team, codes, row, columns, true, 1, [&](int channel) {
    return load(y, {row, channel, PACK});
  });
}
