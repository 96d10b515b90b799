/* Copies blocks of matrices into cache, as words of two terms in bf16. Other types are rounded. */
#include "cpu/kernels/words.h"

#define RUN (TERMS * LANES) /* elements in a vector */

INLINE __mmask32
first_of_run(gint64 count)
{
  return count >= RUN ? ~0U : (1U << count) - 1;
}

/* Up to @count elements, and zeros after them. */
INLINE __m512i
load_run(Stored from, gint64 row, gint64 column, gint64 count)
{
  const char *at = stored_at(from, row, column).data;
  __mmask32 mask = first_of_run(count);

  if (from.type == GRAFT_BF16)
    return _mm512_maskz_loadu_epi16(mask, at);
  if (from.type == GRAFT_F16) {
    __m512i halves = _mm512_maskz_loadu_epi16(mask, at);

    return (__m512i) _mm512_cvtne2ps_pbh(_mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1)),
                                         _mm512_cvtph_ps(_mm512_castsi512_si256(halves)));
  }
  return (__m512i) _mm512_cvtne2ps_pbh(
    _mm512_maskz_loadu_ps((__mmask16) (mask >> LANES), at + sizeof(Vec)),
    _mm512_maskz_loadu_ps((__mmask16) mask, at));
}

void
pack_along(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns)
{
  for (gint64 row = 0; row < rows; row++, to += to_stride) {
    gint64 column = 0;

    for (; column + RUN <= columns; column += RUN)
      store(to + column / TERMS, (Vec) load_run(from, row, column, RUN));
    if (column < columns)
      store_n(to + column / TERMS, words_for(columns - column),
              (Vec) load_run(from, row, column, columns - column));
  }
}

void
pack_along_transposed(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns)
{
  FOR_LANES (top, height, rows) {
    FOR_LANES (left, width, words_for(columns)) {
      Vec block[LANES];

#pragma GCC unroll 16
      for (gint64 i = 0; i < LANES; i++)
        block[i] = i < height ? (Vec) load_run(from, top + i, TERMS * left, columns - TERMS * left)
                              : splat(0);
      transpose_vectors(block);
#pragma GCC unroll 16
      for (gint64 i = 0; i < LANES; i++)
        if (i < width)
          store_n(to + (left + i) * to_stride + top, height, block[i]);
    }
  }
}

/* Up to RUN columns of two rows, as words. The rows are @count elements long, or else zeros. */
INLINE void
interleave(Vec words[TERMS], Stored from, gint64 column, gint64 count, gboolean has_low,
           gboolean has_high)
{
  /* The unpacking works within each quarter, so the quarters take turns beforehand. */
  const __m512i order = _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7);
  __m512i low = _mm512_permutexvar_epi64(order, load_run(from, 0, column, has_low ? count : 0));
  __m512i high = _mm512_permutexvar_epi64(order, load_run(from, 1, column, has_high ? count : 0));

  words[0] = (Vec) _mm512_unpacklo_epi16(low, high);
  words[1] = (Vec) _mm512_unpackhi_epi16(low, high);
}

/* An absent low term is already in its place, from the call before. */
INLINE void
pack_pair(float *to, Stored from, gint64 column, gint64 count, gboolean has_low, gboolean has_high)
{
  Vec words[TERMS];

  interleave(words, from, column, count, has_low, has_high);
  FOR_LANES (i, n, count) {
    VecBits before = has_low ? (VecBits){0} : (VecBits) load_n(to + column + i, n);
    store_n(to + column + i, n, (Vec) (before | (VecBits) words[i / LANES]));
  }
}

void
pack_down(float *to, gint64 to_stride, gint64 first, Stored from, gint64 rows, gint64 columns)
{
  to += first / TERMS * to_stride;
  for (gint64 row = -(first % TERMS); row < rows; row += TERMS, to += to_stride) {
    Stored pair = stored_at(from, row, 0);
    gint64 column = 0;

    for (; row >= 0 && row + 1 < rows && column + RUN <= columns; column += RUN)
      pack_pair(to, pair, column, RUN, TRUE, TRUE);
    for (; column < columns; column += RUN)
      pack_pair(to, pair, column, MIN(RUN, columns - column), row >= 0, row + 1 < rows);
  }
}

void
unpack_transposed(Stored to, const float *from, gint64 from_stride, gint64 rows, gint64 columns)
{
  FOR_LANES (left, width, columns) {
    FOR_LANES (top, height, rows) {
      Vec block[LANES];

      for (gint64 i = 0; i < LANES; i++)
        block[i] = i < height ? load_n(from + (top + i) * from_stride + left, width) : splat(0);
      transpose_vectors(block);
      for (gint64 i = 0; i < width; i++)
        store_stored(stored_at(to, left + i, top), height, block[i]);
    }
  }
}
