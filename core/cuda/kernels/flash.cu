/* Attention on tensor cores, without ever storing the scores.
 *
 * Each warp keeps 16 tokens of one head in registers, and the tokens that they meet pass through
 * shared memory a tile at a time. The backward pass runs twice, keeping queries for dq and keeping
 * keys for dk and dv. So every sum has one owner and one order: there are no atomics.
 *
 * In a [16, 8] fragment, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8.
 * The grid is [blocks of tokens, heads, samples]. */
#include "cuda/kernels/machine.cuh"

constexpr int TILE = GRAFT_FLASH_TILE;

/* The first of the two tokens that this lane has a share of. */
INLINE int
upper_row()
{
  unsigned thread = thread_afresh();
  return blockIdx.x * GRAFT_FLASH_ROWS + thread / 32 * 16 + thread % 32 / 4;
}

/* One head of one sample of a tensor. */
struct Head {
  uint64_t address;
  int pitch; /* in bytes */
  int tokens, size;
  int seam, leap; /* tokens from the seam on lie so many rows further */

  INLINE Head(const GraftFlashArguments &a, const GraftView &tensor, int tokens, GraftSeam order)
      : pitch(2 * (int) tensor.pitch), tokens(tokens), size(a.head_size), seam(order.tokens)
  {
    int64_t first = graft_seam_row(order, tokens, blockIdx.z, 0);

    address = tensor.address + first * pitch + 2 * blockIdx.y * size;
    leap = graft_seam_row(order, tokens, blockIdx.z, seam) - seam - first;
  }

  INLINE bool has(int token, int channel) const
  {
    return token < tokens && channel < size;
  }
  INLINE uint64_t at(int token, int channel) const
  {
    return address + (int64_t) (token < seam ? token : token + leap) * pitch + 2 * channel;
  }
};

INLINE Head
by_query(const GraftFlashArguments &a, const GraftView &tensor)
{
  return Head(a, tensor, a.queries, a.query_seam);
}

INLINE Head
by_key(const GraftFlashArguments &a, const GraftView &tensor)
{
  return Head(a, tensor, a.keys, a.key_seam);
}

template <GraftDataType TYPE, int SIZE> struct Flash {
  /* An odd number of 16-byte chunks, so that the eight rows of a matrix lie in different banks. */
  static constexpr int PITCH = 2 * SIZE + 16;
  static constexpr int TILE_BYTES = TILE * PITCH;

  using Kept = uint32_t[SIZE / 16][4]; /* [16 tokens, SIZE] */
  using Scores = float[2][4];          /* [16 kept tokens, 16 passing ones] */

  static INLINE void keep(Kept &kept, const Head &head)
  {
    int token = upper_row();

    FOR_UNROLLED (int i = 0; i < SIZE / 4; i++) {
      int row = token + i % 2 * 8, channel = i / 2 * 8 + threadIdx.x % 4 * 2;
      kept[i / 4][i % 4] =
        head.has(row, channel) ? *global<const uint32_t>(head.at(row, channel)) : 0;
    }
  }

  /* Eight lanes copy 128 neighbouring bytes, which suits both memories. */
  static INLINE void fetch(uint32_t tile, const Head &head, int first)
  {
    int thread = thread_afresh(), channel = thread % 8 * 8;

#pragma unroll 1
    for (int row = thread / 8; row < TILE; row += GRAFT_FLASH_BLOCK / 8) {
      uint64_t from = head.at(first + row, channel);

      FOR_UNROLLED (int across = 0; across < SIZE; across += 64)
        if (channel + across < SIZE)
          start_copy(tile + row * PITCH + 2 * (channel + across), from + 2 * across,
                     head.has(first + row, channel + across));
    }
  }

  /* Calls @meet(first token, its tile of @one, its tile of @other) while the next are on their
   * way. */
  template <typename Meet> static INLINE void stream(const Head &one, const Head &other, Meet meet)
  {
    __shared__ uint4 tiles[4 * TILE_BYTES / 16];
    uint32_t base = __cvta_generic_to_shared(tiles), stage = 0;

    fetch(base, one, 0);
    fetch(base + TILE_BYTES, other, 0);
    for (int first = 0; first < one.tokens; first += TILE) {
      uint32_t tile = base + stage;

      finish_copies(); /* and every warp has left the other stage */
      stage ^= 2 * TILE_BYTES;
      if (first + TILE < one.tokens) {
        fetch(base + stage, one, first + TILE);
        fetch(base + stage + TILE_BYTES, other, first + TILE);
      }
      meet(first, tile, tile + TILE_BYTES);
    }
  }

  /* scores += kept · rowsᵀ, for 16 rows of a tile */
  static INLINE void compare(Scores &scores, const Kept &kept, uint32_t rows)
  {
    int lane = threadIdx.x % 32;

    rows += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 16;
    FOR_UNROLLED (int i = 0; i < SIZE / 16; i++) {
      uint4 b = load_matrices(rows + 32 * i);

      multiply_add<TYPE>(scores[0], kept[i], b.x, b.y);
      multiply_add<TYPE>(scores[1], kept[i], b.z, b.w);
    }
  }

  /* sums += weights · rows */
  template <int N> static INLINE void mix(float (&sums)[N][4], const Scores &weights, uint32_t rows)
  {
    int lane = threadIdx.x % 32;
    uint32_t a[4];

    FOR_UNROLLED (int i = 0; i < 4; i++)
      a[i] = narrow<TYPE>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
    rows += lane % 16 * PITCH + lane / 16 * 16;
    FOR_UNROLLED (int i = 0; i < N / 2; i++) {
      uint4 b = load_matrices_transposed(rows + 32 * i);

      multiply_add<TYPE>(sums[2 * i], a, b.x, b.y);
      multiply_add<TYPE>(sums[2 * i + 1], a, b.z, b.w);
    }
  }

  template <int N>
  static INLINE void store(const Head &head, int first_channel, const float (&sums)[N][4],
                           float upper, float lower)
  {
    int token = upper_row();

    FOR_UNROLLED (int i = 0; i < 2 * N; i++) {
      int row = token + i % 2 * 8, channel = first_channel + i / 2 * 8 + threadIdx.x % 4 * 2;
      float factor = i % 2 == 0 ? upper : lower;

      if (head.has(row, channel))
        *global<uint32_t>(head.at(row, channel)) =
          narrow<TYPE>(factor * sums[i / 2][i % 2 * 2], factor * sums[i / 2][i % 2 * 2 + 1]);
    }
  }
};

/* Which of a tile's tokens this lane's two rows meet. */
struct Mask {
  uint32_t bits[2];

  INLINE Mask(const GraftFlashArguments &a, int kept, int first, int passing)
  {
    int token = upper_row();

    FOR_UNROLLED (int half = 0; half < 2; half++) {
      int row = min(token + 8 * half, kept - 1), words = (passing + 31) / 32;

      if (a.bits != 0)
        bits[half] =
          global<const uint32_t>(a.bits)[((int64_t) blockIdx.z * kept + row) * words + first / 32];
      else
        bits[half] = passing - first >= 32 ? ~0U : (1U << (passing - first)) - 1;
    }
  }

  INLINE bool is_empty() const
  {
    return !__any_sync(WHOLE_WARP, bits[0] | bits[1]);
  }

  /* @scores are those of the tile's tokens from @offset on. */
  INLINE void hide(float (&scores)[2][4], int offset) const
  {
    if ((bits[0] & bits[1]) == ~0U)
      return;
    offset += thread_afresh() % 4 * 2;
    FOR_UNROLLED (int i = 0; i < 8; i++)
      if (!(bits[i / 2 % 2] >> offset & 1 << (i / 4 * 8 + i % 2)))
        scores[i / 4][i % 4] = -INFINITY;
  }
};

INLINE int64_t
head_index(const GraftFlashArguments &a)
{
  return (int64_t) blockIdx.z * a.heads + blockIdx.y;
}

template <GraftDataType TYPE, int SIZE>
INLINE void
attend(const GraftFlashArguments &a)
{
  using F = Flash<TYPE, SIZE>;
  float scale = a.scale * LOG2_E, peak[2] = {-1e30F, -1e30F}, sum[2] = {}, y[SIZE / 8][4] = {};
  typename F::Kept q;

  F::keep(q, by_query(a, a.q));
  F::stream(by_key(a, a.k), by_key(a, a.v), [&](int first, uint32_t k, uint32_t v) {
    Mask mask(a, a.queries, first, a.keys);
    typename F::Scores scores[2] = {};

    if (mask.is_empty())
      return;
    FOR_UNROLLED (int part = 0; part < 2; part++)
      F::compare(scores[part], q, k + 16 * part * F::PITCH);
    FOR_UNROLLED (int part = 0; part < 2; part++)
      mask.hide(scores[part], 16 * part);

    /* Weighs the scores against the highest so far, and shrinks what came before to match. */
    FOR_UNROLLED (int half = 0; half < 2; half++) {
      auto score = [&](int i) -> float & { return scores[i / 4][i / 2 % 2][2 * half + i % 2]; };
      float highest = score(0);

      FOR_UNROLLED (int i = 1; i < 8; i++)
        highest = fmaxf(highest, score(i));
      highest = fmaxf(peak[half], scale * warp_maximum<4>(highest));

      float decay = power_of_two(peak[half] - highest);
      peak[half] = highest;
      sum[half] *= decay;
      FOR_UNROLLED (int i = 0; i < 8; i++)
        sum[half] += score(i) = power_of_two(scale * score(i) - highest);
      FOR_UNROLLED (int i = 0; i < SIZE / 4; i++)
        y[i / 2][2 * half + i % 2] *= decay;
    }
    FOR_UNROLLED (int part = 0; part < 2; part++)
      F::mix(y, scores[part], v + 16 * part * F::PITCH);
  });

  FOR_UNROLLED (int half = 0; half < 2; half++) {
    int token = upper_row() + 8 * half;
    float total = warp_sum<4>(sum[half]);

    if (threadIdx.x % 4 == 0 && token < a.queries)
      global<float>(a.denominators)[head_index(a) * a.queries + token] =
        total == 0 ? 0 : peak[half] + log2f(total);
    sum[half] = total == 0 ? 0 : 1 / total;
  }
  F::store(by_query(a, a.y), 0, y, sum[0], sum[1]);
}

/* From a score and the gradient of its weight, the weight and the gradient of the score. */
INLINE void
derive_softmax(float &score, float &gradient, float scale, float2 offset)
{
  score = power_of_two(scale * LOG2_E * score + offset.x);
  gradient = score * (gradient + offset.y);
}

INLINE const float2 *
offsets(const GraftFlashArguments &a)
{
  return global<const float2>(a.offsets) + head_index(a) * ((a.queries + TILE - 1) / TILE * TILE);
}

template <GraftDataType TYPE, int SIZE>
INLINE void
derive_queries(const GraftFlashArguments &a)
{
  using F = Flash<TYPE, SIZE>;
  float2 own[2] = {offsets(a)[min(upper_row(), a.queries - 1)],
                   offsets(a)[min(upper_row() + 8, a.queries - 1)]};
  float dq[SIZE / 8][4] = {};
  typename F::Kept q, dy;

  F::keep(q, by_query(a, a.q));
  F::keep(dy, by_query(a, a.dy));
  F::stream(by_key(a, a.k), by_key(a, a.v), [&](int first, uint32_t k, uint32_t v) {
    Mask mask(a, a.queries, first, a.keys);

    if (mask.is_empty())
      return;
#pragma unroll 1
    for (int part = 0; part < TILE; part += 16) {
      typename F::Scores scores = {}, gradients = {};

      F::compare(scores, q, k + part * F::PITCH);
      F::compare(gradients, dy, v + part * F::PITCH);
      mask.hide(scores, part);
      FOR_UNROLLED (int i = 0; i < 8; i++)
        derive_softmax(scores[i / 4][i % 4], gradients[i / 4][i % 4], a.scale, own[i / 2 % 2]);
      F::mix(dq, gradients, k + part * F::PITCH);
    }
  });
  F::store(by_query(a, a.dq), 0, dq, a.scale, a.scale);
}

template <GraftDataType TYPE, int SIZE>
INLINE void
derive_keys(const GraftFlashArguments &a)
{
  /* The channels of dk and dv that fit the registers. Larger heads take two passes. */
  constexpr int WIDTH = SIZE <= (__CUDA_ARCH__ >= 800 ? 128 : 80) ? SIZE : SIZE / 2;
  using F = Flash<TYPE, SIZE>;
  typename F::Kept k, v;

  F::keep(k, by_key(a, a.k));
  F::keep(v, by_key(a, a.v));
#pragma unroll 1
  for (int channel = 0; channel < SIZE; channel += WIDTH) {
    float dk[WIDTH / 8][4] = {}, dv[WIDTH / 8][4] = {};

    F::stream(by_query(a, a.q), by_query(a, a.dy), [&](int first, uint32_t q, uint32_t dy) {
      Mask mask(a, a.keys, first, a.queries);

      if (mask.is_empty())
        return;
#pragma unroll 1
      for (int part = 0; part < TILE; part += 16) {
        const float2 *passing = offsets(a) + first + part + thread_afresh() % 4 * 2;
        typename F::Scores scores = {}, gradients = {};

        F::compare(scores, k, q + part * F::PITCH);
        F::compare(gradients, v, dy + part * F::PITCH);
        mask.hide(scores, part);
        FOR_UNROLLED (int i = 0; i < 8; i++)
          derive_softmax(scores[i / 4][i % 4], gradients[i / 4][i % 4], a.scale,
                         passing[i / 4 * 8 + i % 2]);
        F::mix(dv, scores, dy + part * F::PITCH + 2 * channel);
        F::mix(dk, gradients, q + part * F::PITCH + 2 * channel);
      }
    });
    F::store(by_key(a, a.dk), channel, dk, a.scale, a.scale);
    F::store(by_key(a, a.dv), channel, dv, 1, 1);
    __syncthreads(); /* before the next pass takes the tiles */
  }
}

#define ENTRY(name, call)                                                                        \
  extern "C" __global__ __launch_bounds__(GRAFT_FLASH_BLOCK, 2) void name(GraftFlashArguments a) \
  {                                                                                              \
    call(a);                                                                                     \
  }

#define ENTRIES(type, TYPE, SIZE)                                       \
  ENTRY(flash_##type##_##SIZE##_forward, (attend<TYPE, SIZE>) )         \
  ENTRY(flash_##type##_##SIZE##_queries, (derive_queries<TYPE, SIZE>) ) \
  ENTRY(flash_##type##_##SIZE##_keys, (derive_keys<TYPE, SIZE>) )

#define IN_FP16(SIZE) ENTRIES(fp16, GRAFT_F16, SIZE)
#define IN_BF16(SIZE) ENTRIES(bf16, GRAFT_BF16, SIZE)

GRAFT_FLASH_SIZES(IN_FP16)
#if __CUDA_ARCH__ >= 800
GRAFT_FLASH_SIZES(IN_BF16)
#endif
