/* Matmuls in 8 bits, as graph/int8.h defines them. */
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/unpack.cuh"
#include "graph/int8-rules.h"

static_assert(GRAFT_INT8_GROUP == 32 * PACK && GRAFT_INT8_SPAN == tiles::STEP);

/* Zeros outside the matrix. A packed weight never exists in its working type but in registers. */
INLINE Pack
load_source(const GraftQuantiseArguments &a, int64_t row, int64_t column)
{
  if (row >= a.rows || column >= a.columns)
    return {};
  if (a.packed.from == 0)
    return load(a.source, {row, column, PACK});

  Pack pack = decode(a.packed, {0, row * a.columns + column, PACK});
  if (a.source.type == GRAFT_F32)
    return pack;
  return a.source.type == GRAFT_F16 ? widen<GRAFT_F16>(narrow<GRAFT_F16>(pack))
                                    : widen<GRAFT_BF16>(narrow<GRAFT_BF16>(pack));
}

/* The warp holds one @group of one @line, a pack in each lane. */
INLINE void
quantise_group(const GraftQuantiseArguments &a, int64_t line, int group, Pack pack)
{
  int lane = threadIdx.x % 32, span = graft_int8_span(a.depth, group);
  int position = group * GRAFT_INT8_GROUP + lane * PACK;
  float largest = 0;
  uint32_t codes[2] = {};

  FOR_PACK (i)
    pack[i] *= graft_int8_sign(lane * PACK + i);
  FOR_UNROLLED (int apart = 1; apart < PACK; apart *= 2)
    FOR_PACK (i)
      if (!(i & apart))
        graft_int8_butterfly(&pack[i], &pack[i + apart]);
#pragma unroll 1
  for (int apart = 1; apart < span / PACK; apart *= 2)
    FOR_PACK (i)
      pack[i] = fmaf(lane & apart ? -1 : 1, pack[i], __shfl_xor_sync(WHOLE_WARP, pack[i], apart));

  FOR_PACK (i)
    largest = fmaxf(largest, graft_int8_magnitude(pack[i]));
  largest = warp_maximum(largest);

  float gain = graft_int8_gain(largest);
  FOR_PACK (i)
    codes[i / 4] |= (__float2int_rn(gain * pack[i]) & 255U) << i % 4 * 8;
  if (position < a.depth)
    *global<uint2>(a.to.codes + line * a.depth + position) = {codes[0], codes[1]};
  if (lane == 0)
    global<float>(a.to.steps)[(int64_t) group * a.to.padded_lines + line] =
      graft_int8_step(largest, a.is_weight ? 1 : span);
}

/* A warp takes a group of a row. */
KERNEL
quantise_rows(GraftQuantiseArguments a)
{
  int groups = (a.depth + GRAFT_INT8_GROUP - 1) / GRAFT_INT8_GROUP;
  int64_t row = thread_index() / 32 / groups;
  int group = thread_index() / 32 - row * groups;

  if (row < a.rows)
    quantise_group(a, row, group,
                   load_source(a, row, group * GRAFT_INT8_GROUP + threadIdx.x % 32 * PACK));
}

/* A block reads a group of rows of some columns, and each warp then takes a column at a time. The
 * grid is [columns, groups]. */
KERNEL
quantise_columns(GraftQuantiseArguments a)
{
  constexpr int WIDTH = GRAFT_QUANTISED_COLUMNS, PACKS = WIDTH / PACK;

  /* With a gap after every 32 rows, neither way meets a bank twice. */
  __shared__ float turned[WIDTH][GRAFT_INT8_GROUP + 9];
  int first = blockIdx.x * WIDTH, across = threadIdx.x % PACKS * PACK, lane = threadIdx.x % 32;

#pragma unroll 1
  for (int row = threadIdx.x / PACKS; row < GRAFT_INT8_GROUP; row += GRAFT_CUDA_BLOCK / PACKS) {
    Pack pack = load_source(a, blockIdx.y * GRAFT_INT8_GROUP + row, first + across);

    FOR_PACK (i)
      turned[across + i][row + row / 32] = pack[i];
  }
  __syncthreads();
#pragma unroll 1
  for (int column = threadIdx.x / 32; column < min(WIDTH, a.columns - first);
       column += GRAFT_CUDA_BLOCK / 32) {
    Pack pack;

    FOR_PACK (i)
      pack[i] = turned[column][lane * PACK + lane / 4 + i];
    quantise_group(a, first + column, blockIdx.y, pack);
  }
}

/* Those of a lane's rows and columns, for one group. */
struct Steps {
  float rows[4][2];
  float2 columns[4];

  INLINE void load(const GraftInt8Arguments &a, tiles::Corner warp, int64_t group)
  {
    const float *down = global<const float>(a.x.steps) + group * a.x.padded_lines + warp.row;
    const float *across =
      global<const float>(a.weight.steps) + group * a.weight.padded_lines + warp.column;

    FOR_UNROLLED (int i = 0; i < 8; i++)
      rows[i / 2][i % 2] = down[8 * i + threadIdx.x % 32 / 4];
    FOR_UNROLLED (int j = 0; j < 4; j++)
      columns[j] = reinterpret_cast<const float2 *>(across)[4 * j + threadIdx.x % 4];
  }

  /* Moves the group's @counts onto the @sums. */
  INLINE void settle(tiles::Sums<float> &sums, tiles::Sums<int> &counts) const
  {
    FOR_UNROLLED (int n = 0; n < 64; n++) {
      int i = n / 16, j = n / 4 % 4, k = n % 4;

      sums[i][j][k] = fmaf((float) counts[i][j][k],
                           rows[i][k / 2] * (k % 2 ? columns[j].y : columns[j].x), sums[i][j][k]);
      counts[i][j][k] = 0;
    }
  }
};

extern "C" __global__
__launch_bounds__(GRAFT_CUDA_BLOCK, 1) void int8_matmul(GraftInt8Arguments a)
{
  constexpr int GROUP_STEPS = GRAFT_INT8_GROUP / tiles::STEP;
  tiles::Corner block = tiles::block_corner(a.result);
  tiles::Sums<float> sums = {};
  tiles::Sums<int> counts = {};
  Steps steps = {};
  int fetched = 0, n_steps = a.depth / tiles::STEP;
  bool has_work = tiles::warp_has_work(a.result, block);

  tiles::stream(
    n_steps,
    [&](uint32_t x, uint32_t weight) {
      tiles::fetch_rows(x, a.x.codes + fetched, a.depth, block.row, a.result.rows);
      tiles::fetch_rows(weight, a.weight.codes + fetched, a.depth, block.column, a.result.columns);
      fetched += tiles::STEP;
    },
    [&](int step, uint32_t stage) {
      if (!has_work)
        return;
      if (step % GROUP_STEPS == 0)
        steps.load(a, tiles::warp_corner(block), step / GROUP_STEPS);
      tiles::multiply<false>(counts, stage,
                             [](auto &...operands) { multiply_add_int8(operands...); });
      if (step % GROUP_STEPS == GROUP_STEPS - 1 || step == n_steps - 1)
        steps.settle(sums, counts);
    });
  if (has_work)
    tiles::store_sums(a.result, block, sums);
}
