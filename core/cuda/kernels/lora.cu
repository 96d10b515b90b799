/* The thin matmuls of a LoRA. Each is one pass over a large x, and is bound by that.
 *
 * A block takes a region of x, a tile at a time. The sums along its rows go towards y, and those
 * down its columns towards the gradient. It leaves both in scratch, and a second kernel adds
 * those of all blocks in a fixed order.
 *
 * In a [16, 8] fragment, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. */
#include "cuda/kernels/tiles.cuh"

namespace lora
{

constexpr int TILE = GRAFT_LORA_TILE, RANKS = GRAFT_LORA_RANKS, THREADS = GRAFT_LORA_THREADS;
constexpr int MOST_TILES = GRAFT_LORA_MOST_TILES, STAGES = 3, PARTS_AT_ONCE = 12;

/* A stage holds a tile of x, and what its columns and its rows are multiplied by. */
constexpr int FACTOR_AT = 2 * TILE * TILE, H_AT = FACTOR_AT + 2 * TILE * RANKS,
              STAGE_BYTES = H_AT + 2 * TILE * RANKS;

enum Pass { DOWN, UP_GRAD, DOWN_GRAD };

using Sums = float[RANKS / 8][4]; /* [16, RANKS] */

/* Of 16 bytes in rows of TILE values, as tiles::offset() is in rows of RANKS. */
INLINE uint32_t
wide_offset(int row, int chunk)
{
  return row * 2 * TILE + (chunk ^ (row & 7)) * 16;
}

/* The ranks that blocks with one blockIdx.x take, of the A's or else of a B. */
struct Chunk {
  const GraftLoraArguments &a;
  bool is_of_b;
  int piece;            /* each B has columns of dy to itself, whereas every A takes all of x */
  int columns;          /* of that piece */
  int first_rank, rank; /* in the piece's B, or in all the A's; and how many are taken */
  int h_column;         /* where those are in y and h */

  INLINE Chunk(const GraftLoraArguments &a, bool is_of_b) : a(a), is_of_b(is_of_b)
  {
    int ranks = is_of_b ? a.factor.columns : a.factor.count * a.factor.rows;
    int chunks = (ranks + RANKS - 1) / RANKS;

    piece = blockIdx.x / chunks;
    columns = is_of_b ? a.factor.rows : a.factor.columns;
    first_rank = blockIdx.x % chunks * RANKS;
    rank = min(RANKS, ranks - first_rank);
    h_column = piece * ranks + first_rank;
  }

  /* Of an element of the factor or of its gradient. @q counts from this chunk's first rank. */
  INLINE int64_t index(int column, int q) const
  {
    const GraftFactorStack &f = a.factor;

    q += first_rank;
    return is_of_b ? (int64_t) piece * f.stride + column * f.columns + q
                   : (int64_t) (q / f.rows) * f.stride + q % f.rows * f.columns + column;
  }

  /* Scratch is [chunks, blocks, @lines, width], where a line is a row or a column of x. */
  INLINE uint64_t locate(uint64_t scratch, int block, int blocks, int line, int lines) const
  {
    return scratch + 4 * ((((int64_t) blockIdx.x * blocks + block) * lines + line) * a.width);
  }
};

template <GraftDataType TYPE, Pass PASS> struct Block : Chunk {
  int top, left, down, across; /* the last two count tiles */
  bool has_gradient;

  INLINE Block(const GraftLoraArguments &a) : Chunk(a, PASS == UP_GRAD)
  {
    top = blockIdx.z * a.down * TILE;
    left = blockIdx.y * a.across * TILE;
    down = min(a.down, (a.rows - top + TILE - 1) / TILE);
    across = min(a.across, (columns - left + TILE - 1) / TILE);
    has_gradient = PASS == DOWN_GRAD || (PASS == UP_GRAD && a.gradient != 0);
  }

  INLINE void fetch(uint32_t stage, int row, int column) const
  {
    int thread = threadIdx.x, own = column + thread % 8 * 8;

    FOR_UNROLLED (int i = thread / 8, n = 0; n < TILE / 16; n++, i += 16)
      start_copy(stage + wide_offset(i, thread % 8),
                 a.x.address + 2 * ((row + i) * a.x.pitch + piece * columns + own),
                 row + i < a.rows && own < columns);
    FOR_UNROLLED (int n = 0; n < 2; n++) {
      int q = thread % 4 * 8, i = thread / 4 + 32 * n;

      if constexpr (PASS == DOWN) {
        q = thread / 8 + 16 * n;
        start_copy(stage + FACTOR_AT + wide_offset(q, thread % 8),
                   a.factor.address + 2 * index(own, q), q < rank && own < columns);
      } else if constexpr (PASS == UP_GRAD) {
        start_copy(stage + FACTOR_AT + tiles::offset(i, thread % 4),
                   a.factor.address + 2 * index(column + i, q), q < rank && column + i < columns);
      }
      if (has_gradient && column == left)
        start_copy(stage + H_AT + tiles::offset(i, thread % 4),
                   a.h.address + 2 * ((row + i) * a.h.pitch + h_column + q),
                   q < rank && row + i < a.rows);
    }
  }

  /* Sixteen rows and sixteen ranks of a matrix [TILE, RANKS], as the right of two fragments. */
  static INLINE uint4 load_narrow(uint32_t matrix, int step, int half)
  {
    int lane = threadIdx.x % 32;
    return load_matrices_transposed(matrix +
                                    tiles::offset(16 * step + lane % 16, 2 * half + lane / 16));
  }

  static INLINE void multiply(Sums &sums, int half, uint4 x, uint4 other)
  {
    uint32_t fragment[4] = {x.x, x.y, x.z, x.w};

    multiply_add<TYPE>(sums[2 * half], fragment, other.x, other.y);
    multiply_add<TYPE>(sums[2 * half + 1], fragment, other.z, other.w);
  }

  /* Each warp takes 16 rows of the tile. */
  INLINE void sum_rows(Sums &sums, uint32_t stage) const
  {
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

    FOR_UNROLLED (int step = 0; step < TILE / 16; step++) {
      uint4 x = load_matrices(stage + wide_offset(16 * warp + lane % 16, 2 * step + lane / 16));

      FOR_UNROLLED (int half = 0; half < 2; half++)
        if (16 * half < rank)
          multiply(sums, half, x,
                   PASS == UP_GRAD ? load_narrow(stage + FACTOR_AT, step, half)
                                   : load_matrices(stage + FACTOR_AT +
                                                   wide_offset(16 * half + lane % 8 + lane / 16 * 8,
                                                               2 * step + lane / 8 % 2)));
    }
  }

  /* Each warp takes 16 columns of the tile. */
  INLINE void sum_columns(Sums &sums, uint32_t stage, const uint4 (&h)[TILE / 16][2]) const
  {
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

    FOR_UNROLLED (int step = 0; step < TILE / 16; step++) {
      uint4 x = load_matrices_transposed(
        stage + wide_offset(16 * step + lane % 8 + lane / 16 * 8, 2 * warp + lane / 8 % 2));

      FOR_UNROLLED (int half = 0; half < 2; half++)
        if (16 * half < rank)
          multiply(sums, half, x, h[step][half]);
    }
  }

  /* The warp's 16 lines, of the tile that starts with line @first. */
  INLINE void leave(const Sums &sums, uint64_t scratch, int block, int blocks, int first,
                    int lines) const
  {
    FOR_UNROLLED (int half = 0; half < 2; half++) {
      int line = first + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
      float2 *pairs = global<float2>(locate(scratch, block, blocks, line, lines)) + threadIdx.x % 4;

      FOR_UNROLLED (int j = 0; j < RANKS / 8; j++)
        if (line < lines && 8 * j < rank)
          pairs[4 * j] = {sums[j][2 * half], sums[j][2 * half + 1]};
    }
  }

  INLINE void run() const
  {
    constexpr int KEPT = PASS == DOWN ? 0 : PASS == UP_GRAD ? MOST_TILES : 1;
    __shared__ uint4 stages[STAGES * STAGE_BYTES / 16];
    uint32_t base = __cvta_generic_to_shared(stages), filling = 0;
    Sums by_row = {}, by_column[KEPT > 0 ? KEPT : 1] = {};
    uint4 h[TILE / 16][2] = {};
    int next_row = 0, next_column = 0, row = 0, column = 0; /* tiles */

#pragma unroll 1
    for (int step = 1 - STAGES; step < down * across; step++) {
      finish_copies_but<STAGES - 2>(); /* and every warp has left the stage that is filled next */
      if (next_row < down)
        fetch(base + filling, top + next_row * TILE, left + next_column * TILE);
      commit_copies();
      filling = filling == (STAGES - 1) * STAGE_BYTES ? 0 : filling + STAGE_BYTES;
      if (++next_column == across)
        next_column = 0, next_row++;
      if (step < 0)
        continue;

      if (has_gradient && column == 0)
        FOR_UNROLLED (int i = 0; i < TILE / 8; i++)
          h[i / 2][i % 2] = load_narrow(base + filling + H_AT, i / 2, i % 2);
      FOR_UNROLLED (int j = 0; j < KEPT; j++) /* registers cannot be indexed */
        if (has_gradient && j == column)
          sum_columns(by_column[j], base + filling, h);
      if constexpr (PASS != DOWN_GRAD)
        sum_rows(by_row, base + filling);
      if (++column < across)
        continue;

      if constexpr (PASS != DOWN_GRAD)
        leave(by_row, a.row_sums, blockIdx.y, gridDim.y, top + row * TILE, a.rows);
      FOR_UNROLLED (int i = 0; i < RANKS / 2; i++)
        by_row[i / 4][i % 4] = 0;
      column = 0, row++;
    }
    FOR_UNROLLED (int j = 0; j < KEPT; j++)
      if (has_gradient && j < across)
        leave(by_column[j], a.column_sums, blockIdx.z, gridDim.z, left + j * TILE, columns);
  }
};

} // namespace lora

/* A thread adds up four ranks of one row of y, or else of one column of the gradient. The grid is
 * [chunks of the rank, blocks of threads, 1]. */
KERNEL
lora_add_parts(GraftLoraArguments a)
{
  lora::Chunk chunk(a, a.is_of_b);
  int quads = a.width / 4, own = blockIdx.y * GRAFT_CUDA_BLOCK + threadIdx.x;
  int line = own / quads, q = own % quads * 4, rows = a.y.address != 0 ? a.rows : 0;
  bool is_row = line < rows;
  int lines = is_row ? rows : chunk.columns, parts = is_row ? a.strips : a.bands;
  float4 sum = {};

  line -= is_row ? 0 : rows;
  if (q >= chunk.rank || line >= lines || (!is_row && a.gradient == 0))
    return;

  const float4 *part = global<const float4>(
    chunk.locate(is_row ? a.row_sums : a.column_sums, 0, parts, line, lines) + 4 * q);
  for (int first = 0; first < parts; first += lora::PARTS_AT_ONCE) {
    float4 terms[lora::PARTS_AT_ONCE];

    FOR_UNROLLED (int i = 0; i < lora::PARTS_AT_ONCE; i++)
      terms[i] = first + i < parts ? part[(int64_t) (first + i) * lines * quads] : float4{};
    FOR_UNROLLED (int i = 0; i < lora::PARTS_AT_ONCE; i++)
      sum = {sum.x + terms[i].x, sum.y + terms[i].y, sum.z + terms[i].z, sum.w + terms[i].w};
  }

  float values[4] = {sum.x, sum.y, sum.z, sum.w};
  if (is_row) {
    FOR_UNROLLED (int i = 0; i < 4; i++)
      store_one(a.y, line * a.y.pitch + chunk.h_column + q + i, a.scale * values[i]);
    return;
  }

  float *gradient = global<float>(a.gradient) + chunk.index(line, q);
  int step = a.is_of_b ? 1 : lines;

  FOR_UNROLLED (int i = 0; i < 4; i++)
    values[i] += gradient[i * step];
  FOR_UNROLLED (int i = 0; i < 4; i++)
    gradient[i * step] = values[i];
}

#define LORA_KERNEL(name, TYPE, PASS)                                                            \
  extern "C" __global__ __launch_bounds__(GRAFT_LORA_THREADS, 2) void name(GraftLoraArguments a) \
  {                                                                                              \
    lora::Block<TYPE, lora::PASS>(a).run();                                                      \
  }

#define LORA_KERNELS(type, TYPE)                  \
  LORA_KERNEL(lora_down_##type, TYPE, DOWN)       \
  LORA_KERNEL(lora_up_grad_##type, TYPE, UP_GRAD) \
  LORA_KERNEL(lora_down_grad_##type, TYPE, DOWN_GRAD)

LORA_KERNELS(fp16, GRAFT_F16)
#if __CUDA_ARCH__ >= 800
LORA_KERNELS(bf16, GRAFT_BF16)
#endif
