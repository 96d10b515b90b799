/* Matmuls on tensor cores whose operands are gathered, as an implicit convolution's are.
 *
 * A block makes a square tile of the result, and each of its 2 × 4 warps [64, 32] of that. Both
 * operands pass through shared memory, 64 bytes of their depth at a step, two steps ahead of their
 * use. Every sum has one owner and one order.
 *
 * In a [16, 8] fragment, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. */
#pragma once

#include "cuda/kernels/pack.cuh"
#include "cuda/tile-arguments.h"

namespace tiles
{

constexpr int SIDE = GRAFT_TILE_SIDE, STEP = GRAFT_TILE_STEP, STAGES = 3;
constexpr int OPERAND_BYTES = SIDE * STEP, STAGE_BYTES = 2 * OPERAND_BYTES;

template <typename T> using Sums = T[4][4][4]; /* [down, across] fragments */

INLINE uint4 *
memory()
{
  __shared__ uint4 stages[STAGES * STAGE_BYTES / 16];
  return stages;
}

/* Of 16 bytes in an operand [SIDE, STEP]. Chunks change places, so that those of eight neighbouring
 * rows lie in different banks. */
INLINE uint32_t
offset(int row, int chunk)
{
  return row * STEP + (chunk ^ (row / 2 & 3)) * 16;
}

/* The same in a 16-bit operand [STEP / 2, SIDE], whose depth runs down. */
INLINE uint32_t
offset_transposed(int row, int chunk)
{
  return row * 2 * SIDE + (chunk ^ (row & 7)) * 16;
}

struct Corner {
  int row, column;
};

/* Blocks go down a band of tiles before they go across, so that those which run together find each
 * other's operands in the cache. */
INLINE Corner
block_corner(const GraftTiledResult &result, int width = SIDE, int height = SIDE)
{
  constexpr int BAND = 8;
  int down = (result.rows + height - 1) / height, across = (result.columns + width - 1) / width;
  int first = blockIdx.x / (BAND * across) * BAND, within = blockIdx.x - first * across;
  int band = min(BAND, down - first);

  return {(first + within % band) * height, within / band * width};
}

INLINE Corner
warp_corner(Corner block = {})
{
  return {block.row + (int) threadIdx.x / 128 * 64, block.column + (int) threadIdx.x / 32 % 4 * 32};
}

INLINE bool
warp_has_work(const GraftTiledResult &result, Corner block)
{
  return warp_corner(block).row < result.rows && warp_corner(block).column < result.columns;
}

/* Each thread fetches one chunk from each of two rows of an operand [SIDE, STEP]. */
INLINE int
own_row(int which)
{
  return threadIdx.x / 4 + which * SIDE / 2;
}

INLINE int
own_chunk()
{
  return threadIdx.x % 4;
}

/* @matrix is at the step's depth. What is past its @rows, or not @present, comes as zeros. */
INLINE void
fetch_rows(uint32_t to, uint64_t matrix, int64_t pitch, int first, int rows, bool present = true)
{
  FOR_UNROLLED (int i = 0; i < 2; i++)
    start_copy(to + offset(own_row(i), own_chunk()),
               matrix + (first + own_row(i)) * pitch + 16 * own_chunk(),
               present && first + own_row(i) < rows);
}

/* Calls @fetch(a, b) for each step in turn, and @use(step, a) once its operands are there. */
template <typename Fetch, typename Use>
INLINE void
stream(int steps, Fetch fetch, Use use)
{
  uint32_t base = __cvta_generic_to_shared(memory()), filling = 0;

#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; step++) {
    finish_copies_but<STAGES - 2>(); /* and every warp has left the stage that is filled next */
    if (step + STAGES - 1 < steps)
      fetch(base + filling, base + filling + OPERAND_BYTES);
    commit_copies();
    filling = filling == (STAGES - 1) * STAGE_BYTES ? 0 : filling + STAGE_BYTES;
    if (step >= 0)
      use(step, base + filling);
  }
  finish_copies();
}

/* Calls @multiply_add(sum, a, b0, b1) for each of the warp's fragments in a @stage. */
template <bool TRANSPOSED, typename T, typename MultiplyAdd>
INLINE void
multiply(Sums<T> &sums, uint32_t stage, MultiplyAdd multiply_add)
{
  Corner warp = warp_corner();
  int lane = threadIdx.x % 32;
  uint32_t second = stage + OPERAND_BYTES;

  FOR_UNROLLED (int half = 0; half < 2; half++) {
    uint4 b[2];

    FOR_UNROLLED (int j = 0; j < 2; j++)
      if constexpr (TRANSPOSED)
        b[j] = load_matrices_transposed(
          second + 16 * half * 2 * SIDE +
          offset_transposed(lane % 16, warp.column / 8 + 2 * j + lane / 16));
      else
        b[j] =
          load_matrices(second + 16 * j * STEP +
                        offset(warp.column + lane % 8 + lane / 16 * 8, 2 * half + lane / 8 % 2));
    FOR_UNROLLED (int i = 0; i < 4; i++) {
      uint4 m =
        load_matrices(stage + 16 * i * STEP + offset(warp.row + lane % 16, 2 * half + lane / 16));
      uint32_t a[4] = {m.x, m.y, m.z, m.w};

      FOR_UNROLLED (int j = 0; j < 2; j++) {
        multiply_add(sums[i][2 * j], a, b[j].x, b[j].y);
        multiply_add(sums[i][2 * j + 1], a, b[j].z, b[j].w);
      }
    }
  }
}

INLINE void
store_pack(const GraftTiledResult &result, Place at, Pack sums)
{
  if (at.row >= result.rows || at.count <= 0)
    return;

  Pack addend = load_or(result.addend, at, 0), bias = load_or(result.bias, at.in_row(0), 0);
  FOR_PACK (i)
    sums[i] = fmaf(result.scale, sums[i], addend[i] + bias[i]);
  store(result.y, at, sums);
}

/* Fragments become packs in shared memory, half of a warp's rows at a time. */
INLINE void
store_sums(const GraftTiledResult &result, Corner block, const Sums<float> &sums)
{
  constexpr int PITCH = 40; /* with the exchange of halves in odd rows, no bank is met twice */
  float *own = reinterpret_cast<float *>(memory()) + threadIdx.x / 32 * 32 * PITCH;
  int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, exchange = g % 2 * 4;
  Corner warp = warp_corner(block);

  FOR_UNROLLED (int half = 0; half < 2; half++) {
    FOR_UNROLLED (int i = 0; i < 4; i++)
      FOR_UNROLLED (int j = 0; j < 4; j++) {
        const float *pair = &sums[2 * half + i / 2][j][i % 2 * 2];
        *reinterpret_cast<float2 *>(own + (8 * i + g) * PITCH + 8 * j +
                                    (2 * t ^ exchange)) = {pair[0], pair[1]};
      }
    __syncwarp();
#pragma unroll 1
    for (int row = g; row < 32; row += 8) {
      const float *pack = own + row * PITCH + PACK * t;
      float4 low = *reinterpret_cast<const float4 *>(pack + exchange),
             high = *reinterpret_cast<const float4 *>(pack + (4 ^ exchange));

      store_pack(result,
                 place_at(warp.row + 32 * half + row, warp.column + PACK * t, result.columns),
                 {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w});
    }
    __syncwarp();
  }
}

} // namespace tiles
