/* One vector register of floats, for whichever instruction set this file is compiled. */
#pragma once

#include <glib.h>
#include <math.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16L
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8L
#else
#define LANES 4L
#endif

#define INLINE static inline __attribute__((always_inline))

typedef float Vec __attribute__((vector_size(LANES * sizeof(float))));
typedef gint32 VecMask __attribute__((vector_size(LANES * sizeof(float))));
typedef guint32 VecBits __attribute__((vector_size(LANES * sizeof(float))));

/* Visits @count floats a vector at a time: @i is the first, and @n how many of its lanes exist. */
#define FOR_LANES(i, n, count) \
  for (gint64 i = 0, n; (n) = MIN(LANES, (count) - (i)), (n) > 0; (i) += LANES)

INLINE Vec
splat(float value)
{
  return value - (Vec){0};
}

INLINE Vec
load(const void *from)
{
  Vec v;
  memcpy(&v, from, sizeof v);
  return v;
}

INLINE void
store(float *to, Vec v)
{
  memcpy(to, &v, sizeof v);
}

INLINE VecMask
first_lanes(gint64 n)
{
  static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(numbers) < (float) n;
}

/* The first @n lanes, with zeros in the others. */
INLINE Vec
load_n(const float *from, gint64 n)
{
  if (G_LIKELY(n == LANES))
    return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((__mmask16) ((1U << n) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i) first_lanes(n));
#else
  return (Vec){from[0], n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, 0};
#endif
}

INLINE void
store_n(float *to, gint64 n, Vec v)
{
  if (G_LIKELY(n == LANES)) {
    store(to, v);
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (__mmask16) ((1U << n) - 1), v);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i) first_lanes(n), v);
#else
  for (gint64 i = 0; i < n; i++)
    to[i] = v[i];
#endif
}

/* For an operand that may be absent. */
INLINE Vec
load_or_zero(const float *from, gint64 at, gint64 n)
{
  return from != NULL ? load_n(from + at, n) : splat(0);
}

INLINE Vec
choose(VecMask mask, Vec yes, Vec no)
{
  return (Vec) ((mask & (VecMask) yes) | (~mask & (VecMask) no));
}

/* A NaN in @b gets through, so that bad numbers reach the loss and are noticed. */
INLINE Vec
maximum(Vec a, Vec b)
{
#if defined(__AVX512F__)
  return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
  return _mm256_max_ps(a, b);
#else
  return choose(a > b, a, b);
#endif
}

INLINE float
total(Vec v)
{
  float sum = 0;

  for (int i = 0; i < LANES; i++)
    sum += v[i];
  return sum;
}

#ifdef __AVX512F__
/* Exchanges the rows and columns of @v: within each quarter first, and then the quarters. */
INLINE void
transpose_vectors(Vec v[LANES])
{
  Vec t[LANES];

#pragma GCC unroll 8
  for (int i = 0; i < LANES; i += 2) {
    t[i] = _mm512_unpacklo_ps(v[i], v[i + 1]);
    t[i + 1] = _mm512_unpackhi_ps(v[i], v[i + 1]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < LANES; i += 2) {
    int source = (i & 12) + (i & 2) / 2;

    v[i] = _mm512_shuffle_ps(t[source], t[source + 2], 0x44);
    v[i + 1] = _mm512_shuffle_ps(t[source], t[source + 2], 0xee);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 8; i++) {
    int source = (i & 4) + i;

    t[source] = _mm512_shuffle_f32x4(v[source], v[source + 4], 0x88);
    t[source + 4] = _mm512_shuffle_f32x4(v[source], v[source + 4], 0xdd);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 8; i++) {
    v[i] = _mm512_shuffle_f32x4(t[i], t[i + 8], 0x88);
    v[i + 8] = _mm512_shuffle_f32x4(t[i], t[i + 8], 0xdd);
  }
}
#endif

/* 2^x for x up to 126. It stops falling at 2^−64, which keeps slow subnormals out of products. */
INLINE Vec
power_of_two(Vec x)
{
  x = maximum(splat(-64), x);

  /* Adding 1.5·2^23 leaves the nearest integer in the low bits, here with the exponent's bias. */
  Vec shifted = x + (0x1.8p23F + 127);
  Vec f = x - (shifted - (0x1.8p23F + 127));

#ifdef GRAFT_BF16_PRODUCTS
  /* The best cubic is wrong by 1e-4, a fortieth of what rounding to bf16 then adds. */
  Vec series = (5.500892e-2F * f + 2.422110e-1F) * f + 6.932829e-1F;
#else
  /* The series of e^(f·ln 2): with |f| ≤ ½, the first term left out is 1.2e-7. */
  Vec series = 1.5403530e-4F * f + 1.3333558e-3F;
  series = series * f + 9.6181291e-3F;
  series = series * f + 5.5504109e-2F;
  series = series * f + 2.4022651e-1F;
  series = series * f + 6.9314718e-1F;
#endif
  return (series * f + 1) * (Vec) ((VecBits) shifted << 23);
}
