/* Matrices in fp32, fp16 or bf16, and vectors of floats from and to them. */
#pragma once

#include "cpu/kernels/vector.h"
#include "graph/tensor.h"

/* A matrix in any of those types, at any alignment. */
typedef struct {
  const void *data;
  GraftDataType type;
  gint64 stride; /* between rows, in elements */
} Stored;

INLINE gint64
stored_size(Stored matrix)
{
  return matrix.type == GRAFT_F32 ? 4 : 2;
}

INLINE Stored
stored_at(Stored matrix, gint64 row, gint64 column)
{
  matrix.data = (const char *) matrix.data + (row * matrix.stride + column) * stored_size(matrix);
  return matrix;
}

typedef guint16 VecHalves __attribute__((vector_size(LANES * sizeof(guint16))));

INLINE Vec
widen(GraftDataType type, VecHalves halves)
{
#if defined(__AVX512F__)
  if (type == GRAFT_F16)
    return _mm512_cvtph_ps((__m256i) halves);
  return (Vec) ((VecBits) _mm512_cvtepu16_epi32((__m256i) halves) << 16);
#elif defined(__AVX2__)
  if (type == GRAFT_F16)
    return _mm256_cvtph_ps((__m128i) halves);
  return (Vec) ((VecBits) _mm256_cvtepu16_epi32((__m128i) halves) << 16);
#else
  float values[LANES];

  if (type == GRAFT_BF16)
    return (Vec) (__builtin_convertvector(halves, VecBits) << 16);
  graft_type_widen(type, &halves, values, LANES);
  return load(values);
#endif
}

INLINE VecHalves
narrow_to_fp16(Vec v)
{
#if defined(__AVX512F__)
  return (VecHalves) _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  return (VecHalves) _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#else
  VecHalves halves;

  graft_type_narrow(GRAFT_F16, (const float *) &v, &halves, LANES);
  return halves;
#endif
}

/* To the nearest, and to even at a tie. */
INLINE Vec
round_to_bf16(Vec v)
{
  VecBits bits = (VecBits) v, rounded = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;

  return choose((VecMask) (bits & 0x7fffffff) > 0x7f800000, splat(NAN), (Vec) rounded);
}

/* The CPU's own instruction flushes subnormals to zero, as its products do. */
INLINE VecHalves
narrow_to_bf16(Vec v)
{
#ifdef GRAFT_BF16_PRODUCTS
  return (VecHalves) _mm512_cvtneps_pbh(v);
#else
  return __builtin_convertvector((VecBits) round_to_bf16(v) >> 16, VecHalves);
#endif
}

/* The first @n elements of @from, with zeros in the other lanes. */
INLINE Vec
load_stored(Stored from, gint64 n)
{
#ifdef __AVX512BW__
  __mmask16 lanes = (__mmask16) ((1U << n) - 1);

  if (n < LANES && from.type == GRAFT_F32)
    return _mm512_maskz_loadu_ps(lanes, from.data);
  if (n < LANES)
    return widen(from.type, (VecHalves) _mm256_maskz_loadu_epi16(lanes, from.data));
#endif

  Vec padded = {0};
  VecHalves halves;

  if (G_UNLIKELY(n < LANES))
    from.data = memcpy(&padded, from.data, n * stored_size(from));
  if (from.type == GRAFT_F32)
    return load(from.data);
  memcpy(&halves, from.data, sizeof halves);
  return widen(from.type, halves);
}

/* @to is a result, and so is aligned and may be written. */
INLINE void
store_stored(Stored to, gint64 n, Vec v)
{
  void *data = (void *) to.data;

  if (to.type == GRAFT_F32) {
    store_n(data, n, v);
    return;
  }

  VecHalves halves = to.type == GRAFT_F16 ? narrow_to_fp16(v) : narrow_to_bf16(v);
  if (G_LIKELY(n == LANES))
    memcpy(data, &halves, sizeof halves);
  else
#ifdef __AVX512BW__
    _mm256_mask_storeu_epi16(data, (__mmask16) ((1U << n) - 1), (__m256i) halves);
#else
    memcpy(data, &halves, n * sizeof halves[0]);
#endif
}
