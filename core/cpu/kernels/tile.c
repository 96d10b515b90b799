/* The small matmuls inside attention and Winograd's convolution, where a library would spend as
 * long copying the operands as multiplying them. */
#include "cpu/kernels/words.h"

/* Twelve sums hide the latency of two FMA units, and leave registers for the operands. AVX-512 has
 * room for twice as many, which need fewer loads. */
#define SUMS (LANES == 16 ? 24 : 12)

INLINE void
multiply_block(const Tile *tile, gint64 row, gint64 column, const int rows, const int vectors)
{
  const gint64 row_step = tile->a_row_step, column_step = tile->a_column_step;
  const gint64 b_stride = tile->b_stride, c_stride = tile->c_stride;
  const float *a = tile->a + row * row_step, *b = tile->b + column;
  float *c = tile->c + row * c_stride + column;
  Vec sums[SUMS];

#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; i++)
    sums[i] = splat(0);

#pragma GCC unroll 2
  for (gint64 k = tile->k; k > 0; k--, a += column_step, b += b_stride) {
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++)
      sums[i] = add_products(sums[i], a + i / vectors * row_step, load(b + i % vectors * LANES));
  }

  if (tile->accumulate) {
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++)
      sums[i] += load(c + i / vectors * c_stride + i % vectors * LANES);
  }
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; i++)
    store(c + i / vectors * c_stride + i % vectors * LANES, sums[i]);
}

INLINE void
multiply_strip(const Tile *tile, gint64 column, const int vectors)
{
  const int most = MIN(SUMS / vectors, SUMS / 2);
  gint64 row = 0;

  /* Eight rows go faster as four and four than as six and two. */
  for (; tile->m - row >= most && (most != 6 || tile->m - row != 8); row += most)
    multiply_block(tile, row, column, most, vectors);
  for (; most > 8 && tile->m - row >= 8; row += 8)
    multiply_block(tile, row, column, 8, vectors);
  for (; tile->m - row >= 4; row += 4)
    multiply_block(tile, row, column, 4, vectors);
  for (; tile->m - row >= 2; row += 2)
    multiply_block(tile, row, column, 2, vectors);
  if (row < tile->m)
    multiply_block(tile, row, column, 1, vectors);
}

void
multiply_tile(const Tile *tile)
{
  gint64 column = 0;

  /* A last single vector would go slowly. */
  for (; SUMS == 24 && tile->n - column >= 4 * LANES && tile->n - column != 5 * LANES;
       column += 4 * LANES)
    multiply_strip(tile, column, 4);
  for (; tile->n - column >= STRIP && tile->n - column != 3 * LANES; column += STRIP)
    multiply_strip(tile, column, 2);
  if (tile->n - column == 3 * LANES)
    multiply_strip(tile, column, 3);
  else if (column < tile->n)
    multiply_strip(tile, column, 1);
}
