/* 8-bit attention takes its scores in int8, and its other matmuls with sums in fp16. On GeForce
 * those run at four times and at twice the usual rate.
 *
 * The codes are those of q and of k less its mean, which no softmax notices, both rotated and with
 * a step for each token. The other operands are copies in fp16, which Survey::factor() has scaled
 * so that no sum overflows. Sums over tokens move to fp32 after each tile. */
#pragma once

#include "cuda/kernels/flash-parts.cuh"

/* The kept tokens' codes, and what their scores need of a tile of the others. */
template <int SIZE, Keeping KEPT> struct Codes {
  using Pairs = Flash<GRAFT_F16, SIZE / 2>; /* two codes move as one 16-bit number does */
  static constexpr int BYTES = Pairs::TILE_BYTES + TILE * sizeof(float);
  typename Pairs::Kept codes;
  float steps[2];

  static INLINE Head head(const Attention &a, bool of_keys)
  {
    return of_keys ? Head(a.k_codes.codes, SIZE / 2, a.keys, a.key_seam)
                   : Head(a.q_codes.codes, SIZE / 2, a.queries, a.query_seam);
  }

  static INLINE uint64_t step_of(const Attention &a, bool of_keys, int token)
  {
    return (of_keys ? a.k_codes.steps : a.q_codes.steps) +
           (head_index(a) * padded(head(a, of_keys).tokens) + token) * sizeof(float);
  }

  INLINE Codes(const Attention &a) : codes(a, head(a, KEPT == KEYS))
  {
    FOR_UNROLLED (int half = 0; half < 2; half++)
      steps[half] = *global<const float>(
        step_of(a, KEPT == KEYS, min(upper_row(a) + 8 * half, head(a, KEPT == KEYS).tokens - 1)));
  }

  static INLINE void fetch(const Attention &a, uint32_t tile, int first)
  {
    Pairs::fetch(tile, head(a, KEPT != KEYS), first);
    fetch_bytes<TILE * sizeof(float)>(tile + Pairs::TILE_BYTES, step_of(a, KEPT != KEYS, first));
  }

  /* Converting integers would compete with the exponentials for one unit. But the sums stay below
   * 2^22, so those that start from the bits of 1.5 · 2^23 are floats already. */
  template <int N> INLINE void score(float (&scores)[N][4], uint32_t tile, int row = 0) const
  {
    constexpr float ORIGIN = 0x1.8p23F;
    const float2 *passing =
      shared<const float2>(tile + Pairs::TILE_BYTES + 4 * row) + thread_afresh() % 4;
    int sums[N][4];

    FOR_UNROLLED (int i = 0; i < 4 * N; i++)
      sums[i / 4][i % 4] = __float_as_int(ORIGIN);
    Pairs::compare(sums, codes, tile + row * Pairs::PITCH);
    FOR_UNROLLED (int n = 0; n < N; n++) {
      float2 pair = passing[4 * n];

      FOR_UNROLLED (int i = 0; i < 4; i++)
        scores[n][i] =
          (__int_as_float(sums[n][i]) - ORIGIN) * (steps[i / 2] * (i % 2 == 0 ? pair.x : pair.y));
    }
  }
};

/* As In16Bits. */
template <int SIZE_> struct In8Bits : Flash<GRAFT_F16, SIZE_> {
  static constexpr int SIZE = SIZE_;
  static constexpr bool IS_INT8 = true;
  using F = Flash<GRAFT_F16, SIZE>;
  using Sum = uint32_t[2];
  using Queries = Codes<SIZE, QUERIES>;

  static INLINE const GraftAttentionOperands &operands(const Attention &a)
  {
    return a.scaled;
  }

  static INLINE float factor(const Attention &a, int operand)
  {
    return Survey(a, head_index(a), operand).factor();
  }

  static INLINE uint32_t round(const Attention &a, float2 pair)
  {
    return a.y.type == GRAFT_F16 ? narrow<GRAFT_F16>(pair.x, pair.y)
                                 : narrow<GRAFT_BF16>(pair.x, pair.y);
  }

  /* ptxas would run all the matmuls before it moves any sum to fp32, unless a branch lies between
   * them. The condition always holds. */
  template <int N>
  static INLINE void mix(float (&sums)[N][4],
                         const typename F::template Weights<TILE / 16> &weights, uint32_t rows)
  {
    constexpr int AT_ONCE = 8;

    FOR_UNROLLED (int first = 0; first < N; first += AT_ONCE) {
      if (first > 0 && thread_afresh() >= blockDim.x)
        continue;
      FOR_UNROLLED (int n = first; n < first + AT_ONCE; n += 2) {
        Sum some[2] = {};

        FOR_UNROLLED (int k = 0; k < TILE / 16; k++)
          F::mix_square(some[0], some[1], weights.words[k], rows + 16 * (k * F::PITCH + n));
        FOR_UNROLLED (int i = 0; i < 8; i++)
          sums[n + i / 4][i % 4] += element(some[i / 4], i % 4);
      }
    }
  }
};
