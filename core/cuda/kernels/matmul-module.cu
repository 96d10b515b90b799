/* Matmuls with a frozen weight, on CUTLASS's main loop and with an epilogue of our own: the steps
 * of int8 operands, a LoRA's term, the rotation of graph/int8.h, the addend, the bias and an
 * activation. Every sum has one owner and one order, whatever the tile.
 *
 * Each warp makes [64, 64] of the result. In a [16, 8] fragment, lane 4g + t holds columns 2t and
 * 2t + 1 of rows g and g + 8. */
#include <cutlass/gemm/threadblock/default_mma.h>

#include "cuda/kernels/activation.cuh"
#include "cuda/kernels/quantise.cuh"
#include "cuda/kernels/tiles.cuh"

namespace matmul
{

using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

constexpr int ROWS = GRAFT_MATMUL_ROWS, WARP = 64;
constexpr bool HAS_BF16 = __CUDA_ARCH__ >= 800;

template <typename T> using Sums = T[8][4][4]; /* [across, down] fragments, as CUTLASS has them */

extern __shared__ uint4 memory[];

template <typename Element, typename Sum, typename Layout, int COLUMNS> struct MainLoop {
  static constexpr int BYTES = sizeof(Element), DEPTH = GRAFT_TILE_STEP / BYTES;
#if __CUDA_ARCH__ >= 800
  using Arch = cutlass::arch::Sm80;
  using Instruction = GemmShape<16, 8, 32 / BYTES>;
  static constexpr int STAGES = 3;
#else
  using Arch = cutlass::arch::Sm75;
  using Instruction = GemmShape<8 * BYTES, 8, 16 / BYTES>;
  static constexpr int STAGES = 2;
#endif
  using Operator = cutlass::platform::conditional<BYTES == 1, cutlass::arch::OpMultiplyAddSaturate,
                                                  cutlass::arch::OpMultiplyAdd>;
  using Mma = typename cutlass::gemm::threadblock::DefaultMma<
    Element, RowMajor, 16 / BYTES, Element, Layout, 16 / BYTES, Sum, RowMajor,
    cutlass::arch::OpClassTensorOp, Arch, GemmShape<ROWS, COLUMNS, DEPTH>,
    GemmShape<WARP, WARP, DEPTH>, Instruction, STAGES, typename Operator::type>::ThreadblockMma;

  static_assert(sizeof(typename Mma::SharedStorage) ==
                GRAFT_MATMUL_SHARED(COLUMNS, __CUDA_ARCH__ / 10));

  static INLINE void run(Sums<Sum> &sums, const GraftMatmulArguments &a, tiles::Corner block)
  {
    int thread = threadIdx.x, warp = __shfl_sync(WHOLE_WARP, thread / 32, 0);
    typename Mma::IteratorA::Params rows_of_a{RowMajor(a.a_pitch)};
    typename Mma::IteratorB::Params rows_of_b{Layout(a.b_pitch)};
    typename Mma::IteratorA left(rows_of_a, global<Element>(a.a), {a.result.rows, a.depth}, thread,
                                 {block.row, 0});
    typename Mma::IteratorB right(rows_of_b, global<Element>(a.b), {a.depth, a.result.columns},
                                  thread, {0, block.column});
    Mma mma(*reinterpret_cast<typename Mma::SharedStorage *>(memory), thread, warp, thread % 32);
    typename Mma::FragmentC all;

    all.clear();
    mma((a.depth + DEPTH - 1) / DEPTH, all, left, right, all);
    FOR_UNROLLED (int n = 0; n < 128; n++)
      sums[n / 16][n / 4 % 4][n % 4] = all[n];
  }
};

/* The first row and column that this lane has a share of, in the fragments of the result. */
INLINE tiles::Corner
lane_corner(tiles::Corner block)
{
  int thread = thread_afresh(), warp = thread / 32, lane = thread % 32;
  return {block.row + warp % 2 * WARP + lane / 4, block.column + warp / 2 * WARP + lane % 4 * 2};
}

INLINE float
load_step(uint64_t codes, int pitch, int row, int rows)
{
  return *global<const float>(codes + (int64_t) (min(row, rows - 1) + 1) * pitch -
                              GRAFT_INT8_TRAILER);
}

INLINE void
apply_steps(Sums<float> &sums, const Sums<int> &counts, const GraftMatmulArguments &a,
            tiles::Corner own)
{
  float down[8];

  FOR_UNROLLED (int i = 0; i < 8; i++)
    down[i] = a.result.scale * load_step(a.a, a.a_pitch, own.row + 8 * i, a.result.rows);
  FOR_UNROLLED (int j = 0; j < 16; j++) {
    float across =
      a.span > 0 ? 1 : load_step(a.b, a.b_pitch, own.column + j / 2 * 8 + j % 2, a.result.columns);

    FOR_UNROLLED (int i = 0; i < 8; i++)
      sums[j / 2][i / 2][i % 2 * 2 + j % 2] =
        __fmul_rn((float) counts[j / 2][i / 2][i % 2 * 2 + j % 2], down[i] * across);
  }
}

/* The right of the LoRA's term for one column, at ranks @rank and @rank + 1 of all in the stack. */
template <bool BACKWARD> struct Right;

/* Each B has its own columns, and is 0 for the ranks of the others. */
template <> struct Right<false> {
  static INLINE int first_rank(const GraftFactorStack &b, int column)
  {
    return min(column / b.rows, b.count - 1) * b.columns;
  }
  static INLINE int end_rank(const GraftFactorStack &b, int column)
  {
    return first_rank(b, column) + b.columns;
  }
  static INLINE uint32_t load(const GraftFactorStack &b, int column, int rank)
  {
    int piece = (column >= b.rows) + (column >= 2 * b.rows);
    unsigned own = rank - piece * b.columns;
    int64_t index = (int64_t) piece * b.stride + (column - piece * b.rows) * b.columns + own;

    return column < b.count * b.rows && own < b.columns
             ? *global<const uint32_t>(b.address + 2 * index)
             : 0;
  }
};

template <> struct Right<true> {
  static INLINE int first_rank(const GraftFactorStack &a, int column)
  {
    return 0;
  }
  static INLINE int end_rank(const GraftFactorStack &a, int column)
  {
    return a.count * a.rows;
  }
  static INLINE uint32_t load(const GraftFactorStack &a, int column, int rank)
  {
    int piece = (rank >= a.rows) + (rank >= 2 * a.rows);
    const uint16_t *row = global<const uint16_t>(a.address) + (int64_t) piece * a.stride +
                          (rank - piece * a.rows) * a.columns;
    const uint16_t *next = row + a.columns;

    return column < a.columns && rank < a.count * a.rows ? row[column] | next[column] << 16 : 0;
  }
};

template <GraftDataType TYPE>
INLINE void
add_product(Sums<float> &sums, const uint32_t (&left)[4][4], const uint32_t (&right)[8][2])
{
  FOR_UNROLLED (int n = 0; n < 32; n++)
    multiply_add<TYPE>(sums[n / 4][n % 4], left[n % 4], right[n / 4][0], right[n / 4][1]);
}

/* The operands are small, and come straight from the cache. */
template <bool BACKWARD>
INLINE void
add_lora(Sums<float> &sums, const GraftMatmulArguments &a, GraftDataType type, tiles::Corner block)
{
  using R = Right<BACKWARD>;
  int first = block.column + threadIdx.x / 64 * WARP, end = R::end_rank(a.right, first + WARP - 1);

#pragma unroll 1
  for (int step = R::first_rank(a.right, first); step < end; step += 16) {
    /* Worked out ahead, the addresses would take more registers than the sums leave. */
    tiles::Corner own = lane_corner(block);
    int rank = step + own.column % 8, column = own.column / 8 * 8 + own.row % 8;
    uint32_t left[4][4], right[8][2];

    FOR_UNROLLED (int i = 0; i < 16; i++) {
      int row = own.row + i / 4 * 16 + i % 2 * 8, q = rank + i / 2 % 2 * 8;

      left[i / 4][i % 4] =
        row < a.result.rows && q < end
          ? *global<const uint32_t>(a.left.address + 2 * (row * a.left.pitch + q))
          : 0;
    }
    FOR_UNROLLED (int j = 0; j < 16; j++)
      right[j / 2][j % 2] = R::load(a.right, column + j / 2 * 8, rank + j % 2 * 8);
    if (!HAS_BF16 || type == GRAFT_F16)
      add_product<GRAFT_F16>(sums, left, right);
    else
      add_product<HAS_BF16 ? GRAFT_BF16 : GRAFT_F16>(sums, left, right);
  }
}

/* Fragments become packs in shared memory, 16 rows of each warp at a time. A thread keeps to one
 * pack of columns. With the exchange of halves in every other four packs, no bank is met twice. */
template <int COLUMNS, bool IS_INT8>
INLINE void
store_result(const Sums<float> &sums, const GraftMatmulArguments &a, tiles::Corner block)
{
  constexpr int PITCH = COLUMNS + 8, PACKS = COLUMNS / PACK;
  const GraftTiledResult &result = a.result;
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, pack = threadIdx.x % PACKS;
  float *slab = reinterpret_cast<float *>(memory);
  float *fragments = slab + (warp % 2 * 16 + lane / 4) * PITCH + warp / 2 * WARP;
  const float *packs = slab + threadIdx.x / PACKS * PITCH + PACK * pack;
  Place top = place_at(block.row + threadIdx.x / PACKS, block.column + PACK * pack, result.columns);
  Pack bias = top.count > 0 ? load_or(result.bias, top.in_row(0), 0) : Pack{};

#pragma unroll 1
  for (int i = 0; i < 4; i++) {
    auto place = [&](int n) { return top.in_row(top.row + 16 * i + n % 2 * 8 + n / 2 * WARP); };
    auto is_inside = [&](int n) { return top.count > 0 && place(n).row < result.rows; };
    Pack addends[4];

    FOR_UNROLLED (int n = 0; n < 4; n++) /* all are on their way while the slab is filled */
      addends[n] = is_inside(n) ? load_or(result.addend, place(n), 0) : Pack{};
    __syncthreads();
    FOR_UNROLLED (int down = 0; down < 4; down++) /* registers cannot be indexed */
      if (down == i)
        FOR_UNROLLED (int n = 0; n < 16; n++) {
          const float *pair = &sums[n / 2][down][n % 2 * 2];
          store_pair(fragments + n % 2 * 8 * PITCH + n / 2 * 8 + (lane % 4 * 2 ^ (n / 2 & 4)),
                     pair[0], pair[1]);
        }
    __syncthreads();
#pragma unroll 1
    for (int n = 0; n < 4; n++) {
      float4 low = *reinterpret_cast<const float4 *>(packs + 8 * n * PITCH + (pack & 4)),
             high = *reinterpret_cast<const float4 *>(packs + 8 * n * PITCH + (~pack & 4));
      Pack y = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};

      if (IS_INT8 && a.span > 0)
        y = rotate_spans(y, a.span);
      FOR_PACK (k)
        y[k] += addends[0][k] + bias[k];
      if (!IS_INT8)
        y = apply(y, a.activation).value;
      if (is_inside(n))
        store(result.y, place(n), y);
      FOR_UNROLLED (int k = 0; k < 3; k++)
        addends[k] = addends[k + 1];
    }
  }
}

template <GraftDataType TYPE, bool BACKWARD>
INLINE void
in_16_bits(const GraftMatmulArguments &a)
{
  using Element = typename cutlass::platform::conditional<TYPE == GRAFT_F16, cutlass::half_t,
                                                          cutlass::bfloat16_t>::type;
  using Layout = typename cutlass::platform::conditional<BACKWARD, RowMajor, ColumnMajor>::type;
  tiles::Corner block = tiles::block_corner(a.result);
  Sums<float> sums;

  MainLoop<Element, float, Layout, ROWS>::run(sums, a, block);
  FOR_UNROLLED (int n = 0; n < 128; n++)
    sums[n / 16][n / 4 % 4][n % 4] *= a.result.scale;
  if (a.left.address != 0)
    add_lora<BACKWARD>(sums, a, TYPE, block);
  store_result<ROWS, false>(sums, a, block);
}

template <int COLUMNS>
INLINE void
in_int8(const GraftMatmulArguments &a)
{
  tiles::Corner block = tiles::block_corner(a.result, COLUMNS);
  Sums<int> counts;
  Sums<float> sums;

  MainLoop<int8_t, int, ColumnMajor, COLUMNS>::run(counts, a, block);
  apply_steps(sums, counts, a, lane_corner(block));
  if (a.left.address != 0)
    add_lora<false>(sums, a, a.left.type, block);
  store_result<COLUMNS, true>(sums, a, block);
}

} // namespace matmul

#define MATMUL_KERNEL(name, COLUMNS, ...)                                                      \
  extern "C" __global__ __launch_bounds__(GRAFT_MATMUL_THREADS(COLUMNS), 256 / (COLUMNS)) void \
  name(GraftMatmulArguments a)                                                                 \
  {                                                                                            \
    matmul::__VA_ARGS__(a);                                                                    \
  }

MATMUL_KERNEL(int8_matmul_square, 128, in_int8<128>)
MATMUL_KERNEL(int8_matmul_wide, 256, in_int8<256>)
MATMUL_KERNEL(matmul_fp16, 128, in_16_bits<GRAFT_F16, false>)
MATMUL_KERNEL(matmul_grad_fp16, 128, in_16_bits<GRAFT_F16, true>)
#if __CUDA_ARCH__ >= 800
MATMUL_KERNEL(matmul_bf16, 128, in_16_bits<GRAFT_BF16, false>)
MATMUL_KERNEL(matmul_grad_bf16, 128, in_16_bits<GRAFT_BF16, true>)
#endif
