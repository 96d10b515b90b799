/* The factors of the innermost products, which are made of 32-bit words. A word holds TERMS
 * neighbouring terms of a sum: one in fp32, or two in bf16 where the kernels are compiled for
 * AVX-512 BF16. Words are kept in arrays of floats, and sums are always in fp32. */
#pragma once

#include "cpu/kernels/kernels.h"

#ifdef GRAFT_BF16_PRODUCTS

#define TERMS 2L

/* @sum + a·b, with the one word at @a in every lane. */
INLINE Vec
add_products(Vec sum, const float *a, Vec b)
{
  return _mm512_dpbf16_ps(sum, (__m512bh) _mm512_set1_ps(*a), (__m512bh) b);
}

/* Each lane's terms as its word. */
INLINE Vec
join_terms(const Vec terms[TERMS])
{
  static const guint16 order[] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                  8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};

  return (Vec) _mm512_permutexvar_epi16(_mm512_loadu_si512(order),
                                        (__m512i) _mm512_cvtne2ps_pbh(terms[1], terms[0]));
}

/* Stores each of @rows as LANES terms, @stride words from the one before. */
INLINE void
store_terms(float *to, gint64 stride, const Vec rows[TERMS])
{
  __m512i both = (__m512i) _mm512_cvtne2ps_pbh(rows[1], rows[0]);

  _mm256_storeu_si256((void *) to, _mm512_castsi512_si256(both));
  _mm256_storeu_si256((void *) (to + stride), _mm512_extracti64x4_epi64(both, 1));
}

/* bf16-pack.c: each copies @rows × @columns of @from as words, and fills a last word with zero.
 * The terms of a sum lie along a row, or else down a column, where the first row is term @first. */
#define pack_along ISA(pack_along)
#define pack_along_transposed ISA(pack_along_transposed)
#define pack_down ISA(pack_down)
void pack_along(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns);
void pack_along_transposed(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns);
void pack_down(float *to, gint64 to_stride, gint64 first, Stored from, gint64 rows, gint64 columns);

/* The transpose of @rows × @columns sums, as a part of a result. */
#define unpack_transposed ISA(unpack_transposed)
void unpack_transposed(Stored to, const float *from, gint64 from_stride, gint64 rows,
                       gint64 columns);

#else

#define TERMS 1L

INLINE Vec
add_products(Vec sum, const float *a, Vec b)
{
  return sum + *a * b;
}

INLINE Vec
join_terms(const Vec terms[TERMS])
{
  return terms[0];
}

INLINE void
store_terms(float *to, gint64 stride, const Vec rows[TERMS])
{
  store(to, rows[0]);
}

#define pack_along pack
#define pack_along_transposed pack_transposed

INLINE void
pack_down(float *to, gint64 to_stride, gint64 first, Stored from, gint64 rows, gint64 columns)
{
  pack(to + first * to_stride, to_stride, from, rows, columns);
}

INLINE void
unpack_transposed(Stored to, const float *from, gint64 from_stride, gint64 rows, gint64 columns)
{
  pack_transposed((float *) to.data, to.stride, (Stored){from, GRAFT_F32, from_stride}, rows,
                  columns);
}

#endif

INLINE gint64
words_for(gint64 terms)
{
  return graft_divide_up(terms, TERMS);
}
