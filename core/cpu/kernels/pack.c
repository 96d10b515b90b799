/* Copies blocks of matrices into cache, widening stored weights on the way. */
#include "cpu/kernels/kernels.h"

#ifdef __AVX2__

#define BLOCK 8

INLINE __m256
load_eight(Stored from)
{
  if (from.type == GRAFT_F32)
    return (__m256) _mm256_loadu_si256(from.data);

  __m128i halves = _mm_loadu_si128(from.data);
  if (from.type == GRAFT_F16)
    return _mm256_cvtph_ps(halves);
  return (__m256) _mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

INLINE void
copy_block_row(float *to, Stored from)
{
  _mm256_storeu_ps(to, load_eight(from));
}

/* Three rounds of interleaving: single floats, pairs, then halves. */
INLINE void
transpose_block(float *to, gint64 to_stride, Stored from)
{
  __m256 singles[8], pairs[8];

  for (int i = 0; i < 8; i += 2) {
    __m256 upper = load_eight(stored_at(from, i, 0)), lower = load_eight(stored_at(from, i + 1, 0));

    singles[i] = _mm256_unpacklo_ps(upper, lower);
    singles[i + 1] = _mm256_unpackhi_ps(upper, lower);
  }
  for (int i = 0; i < 8; i += 2) {
    int source = (i & 4) + (i & 2) / 2;

    pairs[i] = _mm256_shuffle_ps(singles[source], singles[source + 2], 0x44);
    pairs[i + 1] = _mm256_shuffle_ps(singles[source], singles[source + 2], 0xee);
  }
  for (int i = 0; i < 4; i++) {
    _mm256_storeu_ps(to + i * to_stride, _mm256_permute2f128_ps(pairs[i], pairs[i + 4], 0x20));
    _mm256_storeu_ps(to + (i + 4) * to_stride,
                     _mm256_permute2f128_ps(pairs[i], pairs[i + 4], 0x31));
  }
}

INLINE void
copy_one(float *to, Stored from)
{
  guint16 half;

  memcpy(&half, from.data, sizeof half);
  if (from.type == GRAFT_F32)
    memcpy(to, from.data, sizeof *to);
  else if (from.type == GRAFT_F16)
    *to = _cvtsh_ss(half);
  else
    memcpy(to, &(guint32){(guint32) half << 16}, sizeof *to);
}

#else

#define BLOCK 4

INLINE void
copy_block_row(float *to, Stored from)
{
  if (from.type == GRAFT_F32)
    store(to, load(from.data));
  else
    graft_type_widen(from.type, from.data, to, BLOCK);
}

INLINE void
transpose_block(float *to, gint64 to_stride, Stored from)
{
  float block[BLOCK][BLOCK];

  for (int row = 0; row < BLOCK; row++)
    copy_block_row(block[row], stored_at(from, row, 0));
  for (int column = 0; column < BLOCK; column++)
    store(to + column * to_stride,
          (Vec){block[0][column], block[1][column], block[2][column], block[3][column]});
}

INLINE void
copy_one(float *to, Stored from)
{
  graft_type_widen(from.type, from.data, to, 1);
}

#endif

INLINE void
pack_as(GraftDataType type, float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns)
{
  from.type = type;
  for (gint64 row = 0; row < rows; row++, to += to_stride) {
    gint64 column = 0;

    for (; column + BLOCK <= columns; column += BLOCK)
      copy_block_row(to + column, stored_at(from, row, column));
    for (; column < columns; column++)
      copy_one(to + column, stored_at(from, row, column));
  }
}

#ifdef __AVX512F__

INLINE void
transpose_some(float *to, gint64 to_stride, Stored from, const gint64 rows, const gint64 columns)
{
  Vec block[LANES];

#pragma GCC unroll 16
  for (gint64 i = 0; i < LANES; i++)
    block[i] = i < rows ? load_stored(stored_at(from, i, 0), columns) : splat(0);
  transpose_vectors(block);
#pragma GCC unroll 16
  for (gint64 i = 0; i < LANES; i++)
    if (i < columns)
      store_n(to + i * to_stride, rows, block[i]);
}

INLINE void
pack_transposed_as(GraftDataType type, float *to, gint64 to_stride, Stored from, gint64 rows,
                   gint64 columns)
{
  from.type = type;
  FOR_LANES (top, height, rows) {
    FOR_LANES (left, width, columns) {
      float *corner = to + left * to_stride + top;

      /* Known sizes spare the masks, and the nine taps of a convolution some shuffles too. */
      if (height == LANES && width == LANES)
        transpose_some(corner, to_stride, stored_at(from, top, left), LANES, LANES);
      else if (height == LANES && width == 9)
        transpose_some(corner, to_stride, stored_at(from, top, left), LANES, 9);
      else
        transpose_some(corner, to_stride, stored_at(from, top, left), height, width);
    }
  }
}

#else

INLINE void
pack_transposed_as(GraftDataType type, float *to, gint64 to_stride, Stored from, gint64 rows,
                   gint64 columns)
{
  from.type = type;
  for (gint64 top = 0; top < rows; top += BLOCK) {
    gint64 column = 0;

    for (; top + BLOCK <= rows && column + BLOCK <= columns; column += BLOCK)
      transpose_block(to + column * to_stride + top, to_stride, stored_at(from, top, column));
    for (; column < columns; column++)
      for (gint64 row = top; row < MIN(top + BLOCK, rows); row++)
        copy_one(to + column * to_stride + row, stored_at(from, row, column));
  }
}

#endif

/* Naming the type lets the compiler make a loop for each. */

void
pack(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns)
{
  if (from.type == GRAFT_F16)
    pack_as(GRAFT_F16, to, to_stride, from, rows, columns);
  else if (from.type == GRAFT_BF16)
    pack_as(GRAFT_BF16, to, to_stride, from, rows, columns);
  else
    pack_as(GRAFT_F32, to, to_stride, from, rows, columns);
}

void
pack_transposed(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns)
{
  if (from.type == GRAFT_F16)
    pack_transposed_as(GRAFT_F16, to, to_stride, from, rows, columns);
  else if (from.type == GRAFT_BF16)
    pack_transposed_as(GRAFT_BF16, to, to_stride, from, rows, columns);
  else
    pack_transposed_as(GRAFT_F32, to, to_stride, from, rows, columns);
}

INLINE void
convert_as(GraftDataType type, Stored to, Stored from, gint64 count)
{
  to.type = type;
  FOR_LANES (i, n, count)
    store_stored(stored_at(to, 0, i), n, load_stored(stored_at(from, 0, i), n));
}

void
ISA(convert)(GraftDataType to_type, void *to, GraftDataType from_type, const void *from,
             gint64 count)
{
  if (to_type == GRAFT_F16)
    convert_as(GRAFT_F16, (Stored){.data = to}, (Stored){from, from_type, 0}, count);
  else if (to_type == GRAFT_BF16)
    convert_as(GRAFT_BF16, (Stored){.data = to}, (Stored){from, from_type, 0}, count);
  else
    convert_as(GRAFT_F32, (Stored){.data = to}, (Stored){from, from_type, 0}, count);
}
