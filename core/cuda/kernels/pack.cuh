/* Eight neighbouring channels in fp32, whatever type they have in memory. */
#pragma once

#include "cuda/kernels/machine.cuh"

constexpr int PACK = GRAFT_CUDA_PACK;

#define FOR_PACK(i) FOR_UNROLLED (int i = 0; i < PACK; i++)

struct Pack {
  float v[PACK];

  INLINE float &operator[](int i)
  {
    return v[i];
  }
  INLINE float operator[](int i) const
  {
    return v[i];
  }
};

/* The last pack of a row may have fewer than PACK channels. */
struct Place {
  int64_t row, channel;
  int count;

  INLINE Place in_row(int64_t other) const
  {
    return {other, channel, count};
  }
};

INLINE Place
place_at(int64_t row, int64_t channel, int64_t channels)
{
  return {row, channel, (int) min((int64_t) PACK, channels - channel)};
}

/* This thread's share of @extent. The row may lie past its end. */
INLINE Place
own_place(const GraftExtent &extent)
{
  int64_t packs = (extent.channels + PACK - 1) / PACK, row = thread_index() / packs;
  return place_at(row, (thread_index() - row * packs) * PACK, extent.channels);
}

INLINE float
load_one(const GraftView &view, int64_t index)
{
  if (view.type == GRAFT_F32)
    return global<const float>(view.address)[index];

  uint16_t bits = global<const uint16_t>(view.address)[index];
  return view.type == GRAFT_F16 ? widen<GRAFT_F16>(bits).x : widen<GRAFT_BF16>(bits).x;
}

INLINE void
store_one(const GraftView &view, int64_t index, float value)
{
  if (view.type == GRAFT_F32)
    global<float>(view.address)[index] = value;
  else
    global<uint16_t>(view.address)[index] =
      view.type == GRAFT_F16 ? narrow<GRAFT_F16>(value, 0) : narrow<GRAFT_BF16>(value, 0);
}

template <GraftDataType TYPE>
INLINE Pack
widen(uint4 bits)
{
  float2 a = widen<TYPE>(bits.x), b = widen<TYPE>(bits.y), c = widen<TYPE>(bits.z),
         d = widen<TYPE>(bits.w);
  return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
}

template <GraftDataType TYPE>
INLINE uint4
narrow(const Pack &pack)
{
  return {narrow<TYPE>(pack[0], pack[1]), narrow<TYPE>(pack[2], pack[3]),
          narrow<TYPE>(pack[4], pack[5]), narrow<TYPE>(pack[6], pack[7])};
}

/* Channels past the row's end are zeros. */
INLINE Pack
load(const GraftView &view, Place at)
{
  int64_t index = at.row * view.pitch + at.channel;

  if (!view.packed) { /* a loop, with a shift for an index, keeps this rare path short */
    Pack pack = {};

#pragma unroll 1
    for (int i = at.count - 1; i >= 0; i--)
      pack = {
        load_one(view, index + i), pack[0], pack[1], pack[2], pack[3], pack[4], pack[5], pack[6]};
    return pack;
  }
  if (view.type == GRAFT_F32) {
    const float4 *quads = global<const float4>(view.address + 4 * index);
    float4 low = quads[0], high = quads[1];

    return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  }

  uint4 bits = *global<const uint4>(view.address + 2 * index);
  return view.type == GRAFT_F16 ? widen<GRAFT_F16>(bits) : widen<GRAFT_BF16>(bits);
}

INLINE Pack
load_or(const GraftView &view, Place at, float absent)
{
  return view.address != 0 ? load(view, at)
                           : Pack{absent, absent, absent, absent, absent, absent, absent, absent};
}

INLINE void
store(const GraftView &view, Place at, Pack pack)
{
  int64_t index = at.row * view.pitch + at.channel;

  if (!view.packed) {
#pragma unroll 1
    for (int i = 0; i < at.count; i++) {
      store_one(view, index + i, pack[0]);
      pack = {pack[1], pack[2], pack[3], pack[4], pack[5], pack[6], pack[7]};
    }
  } else if (view.type == GRAFT_F32) {
    float4 *quads = global<float4>(view.address + 4 * index);

    quads[0] = {pack[0], pack[1], pack[2], pack[3]};
    quads[1] = {pack[4], pack[5], pack[6], pack[7]};
  } else {
    *global<uint4>(view.address + 2 * index) =
      view.type == GRAFT_F16 ? narrow<GRAFT_F16>(pack) : narrow<GRAFT_BF16>(pack);
  }
}

/* The threads that share a row. Their number is a power of two, up to the whole block. */
struct Team {
  int lanes, lane;
  int64_t index;

  INLINE Team(int lanes)
      : lanes(lanes), lane(threadIdx.x & (lanes - 1)), index(thread_index() >> (31 - __clz(lanes)))
  {
  }

  /* All of a warp must come to these, or all of the block if a team has several warps. */
  INLINE float sum(float value) const
  {
    return reduce(value, [](float a, float b) { return a + b; });
  }
  INLINE float maximum(float value) const
  {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  template <typename Combine> INLINE float reduce(float value, Combine combine) const
  {
    constexpr int WARPS = GRAFT_CUDA_BLOCK / 32;
    __shared__ float by_warp[WARPS];
    auto exchange = [&](int most, int among) {
      FOR_UNROLLED (int step = most / 2; step > 0; step /= 2) {
        float both = combine(value, __shfl_xor_sync(WHOLE_WARP, value, step));
        value = step < among ? both : value;
      }
    };

    exchange(32, lanes);
    if (lanes <= 32)
      return value;
    __syncthreads(); /* an earlier result may still be read */
    if (threadIdx.x % 32 == 0)
      by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = by_warp[(threadIdx.x - lane) / 32 + (lane & (lanes / 32 - 1))];
    exchange(WARPS, lanes / 32);
    return value;
  }
};
