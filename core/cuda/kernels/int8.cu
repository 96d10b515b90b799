/* Prepares the operands of matmuls in 8 bits, as graph/int8.h defines them. */
#include "cuda/kernels/quantise.cuh"
#include "cuda/kernels/unpack.cuh"
#include "cuda/tile-arguments.h"

/* A packed weight never exists in its working type but in registers. */
INLINE Pack
load_source(const GraftQuantiseArguments &a, int64_t row, int column)
{
  if (a.packed.from == 0)
    return load(a.source, {row, column, PACK});

  Pack pack = decode(a.packed, {0, row * a.columns + column, PACK});
  if (a.source.type == GRAFT_F32)
    return pack;
  return a.source.type == GRAFT_F16 ? widen<GRAFT_F16>(narrow<GRAFT_F16>(pack))
                                    : widen<GRAFT_BF16>(narrow<GRAFT_BF16>(pack));
}

KERNEL
quantise(GraftQuantiseArguments a)
{
  Team team(a.lanes);

  if (team.index >= a.rows)
    return;
  quantise_row(team, a.codes, team.index, a.columns, a.factors == 0, a.divisor, [&](int column) {
    Pack pack = load_source(a, team.index, column);
    Pack factors = load_or({a.factors, 0, GRAFT_F32, true}, {0, column, PACK}, 1);

    FOR_PACK (i)
      pack[i] *= factors[i];
    return pack;
  });
}

/* The other way, into the source, for an operation that needs a weight's values. A warp takes a
 * row. */
KERNEL
dequantise(GraftQuantiseArguments a)
{
  int64_t row = thread_index() / 32;
  uint64_t codes = a.codes + row * graft_int8_pitch(a.columns);
  int depth = graft_int8_depth(a.columns);

  if (row >= a.rows)
    return;

  float step = *global<const float>(codes + depth);
  for (int first = 0; first < depth; first += 32 * PACK) {
    int column = first + threadIdx.x % 32 * PACK;
    uint64_t bytes = column < depth ? *global<const uint64_t>(codes + column) : 0;
    Pack pack;

    FOR_PACK (i)
      pack[i] = (int8_t) (bytes >> 8 * i);
    pack = rotate_spans(pack, graft_int8_span(a.columns));
    FOR_PACK (i)
      pack[i] *= step;
    if (column < a.columns)
      store(a.source, {row, column, PACK}, pack);
  }
}

/* Rotating twice multiplies by the span. A warp takes a row at a time. */
INLINE void
rotate_factor(const GraftTransposeCodesArguments &a)
{
  int column = blockIdx.y * GRAFT_INT8_LONGEST_SPAN + threadIdx.x % 32 * PACK;
  int span = graft_int8_span(a.columns), ranks = a.a.count * a.a.rows;
  GraftView factor = {a.a.address, 1, a.rotated_a.type, true};

#pragma unroll 1
  for (int rank = threadIdx.x / 32; rank < ranks; rank += GRAFT_CUDA_BLOCK / 32) {
    int64_t first = (int64_t) (rank / a.a.rows) * a.a.stride + rank % a.a.rows * a.columns;
    Pack pack =
      rotate_spans(column < a.columns ? load(factor, {first, column, PACK}) : Pack{}, span);

    FOR_PACK (i)
      if (column < graft_int8_depth(a.columns))
        store_one(a.rotated_a, (column + i) * ranks + rank, pack[i] / span);
  }
}

/* A thread turns 32 rows of 4 codes into 4 rows of 32, so that both take whole sectors. The grid is
 * [rows, longest spans], with one more block down for a LoRA. */
KERNEL
transpose_codes(GraftTransposeCodesArguments a)
{
  int64_t pitch = graft_int8_pitch(a.columns), padded_rows = graft_int8_depth(a.rows);
  int depth = graft_int8_depth(a.columns), top = blockIdx.x * GRAFT_TRANSPOSED_ROWS;
  int row = top + threadIdx.x / 64 * 32,
      column = blockIdx.y * GRAFT_INT8_LONGEST_SPAN + threadIdx.x % 64 * 4;
  uint32_t down[32], across[4][8];

  if (top >= a.rows) {
    rotate_factor(a);
    return;
  }
  if (int own = top + threadIdx.x;
      blockIdx.y == 0 && own < min(a.rows, top + GRAFT_TRANSPOSED_ROWS))
    global<float>(a.steps)[own] = *global<const float>(a.weight + own * pitch + depth);
  if (row >= padded_rows || column >= depth)
    return;

  FOR_UNROLLED (int i = 0; i < 32; i++)
    down[i] = row + i < a.rows ? *global<const uint32_t>(a.weight + (row + i) * pitch + column) : 0;
  FOR_UNROLLED (int i = 0; i < 8; i++)
    FOR_UNROLLED (int half = 0; half < 2; half++) {
      uint32_t upper = __byte_perm(down[4 * i], down[4 * i + 1], half ? 0x7362 : 0x5140),
               lower = __byte_perm(down[4 * i + 2], down[4 * i + 3], half ? 0x7362 : 0x5140);

      across[2 * half][i] = __byte_perm(upper, lower, 0x5410);
      across[2 * half + 1][i] = __byte_perm(upper, lower, 0x7632);
    }
  FOR_UNROLLED (int i = 0; i < 8; i++) {
    const uint32_t *words = &across[i / 2][i % 2 * 4];
    *global<uint4>(a.codes + (column + i / 2) * padded_rows + row +
                   i % 2 * 16) = {words[0], words[1], words[2], words[3]};
  }
}
