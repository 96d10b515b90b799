/* The parts of attention on tensor cores, which never stores the scores.
 *
 * Each warp keeps 16 tokens of one head, and the tokens that they meet pass through shared memory a
 * tile at a time. In a [16, 8] fragment, lane 4g + t holds columns 2t and 2t + 1 of rows g and
 * g + 8. The grid is [blocks of tokens · parts of the split, heads, samples]. */
#pragma once

#include "cuda/kernels/attention.cuh"

INLINE int
first_kept(const Attention &a)
{
  return (blockIdx.x >> a.split) * (blockDim.x / 2);
}

/* The first of the two tokens that this lane has a share of. */
INLINE int
upper_row(const Attention &a)
{
  unsigned thread = thread_afresh();
  return first_kept(a) + thread / 32 * 16 + thread % 32 / 4;
}

INLINE int
own_part(const Attention &a)
{
  return blockIdx.x & ((1 << a.split) - 1);
}

/* The first query of a @part of the split. No part is empty. */
INLINE int
start_of_part(const Attention &a, int part)
{
  return (padded(a.queries) / TILE * part >> a.split) * TILE;
}

/* One head of one sample of a tensor. Tensors with the same tokens
 * differ only in their address and pitch, which take no registers. */
struct Head {
  uint64_t address;
  unsigned bytes, pitch; /* of a number, and of a row */
  int tokens, size, seam;
  int before, after; /* what makes a row of a token, on each side of the seam */

  INLINE Head(const GraftView &tensor, int size, int tokens, GraftSeam order, int bytes = 2)
      : address(tensor.address), bytes(bytes), pitch(bytes * tensor.pitch), tokens(tokens),
        size(size), seam(order.tokens), before(graft_seam_row(order, tokens, blockIdx.z, 0)),
        after(graft_seam_row(order, tokens, blockIdx.z, order.tokens) - order.tokens)
  {
  }

  /* How many channels @token has from @channel on. */
  INLINE int left(int token, int channel) const
  {
    return token < tokens ? size - channel : 0;
  }
  INLINE uint64_t at(int token, int channel) const
  {
    unsigned row = token + (token < seam ? before : after);
    return address + (uint64_t) row * pitch + bytes * (blockIdx.y * size + channel);
  }
};

INLINE Head
by_query(const Attention &a, const GraftView &tensor)
{
  return {tensor, a.head_size, a.queries, a.query_seam};
}

INLINE Head
by_key(const Attention &a, const GraftView &tensor)
{
  return {tensor, a.head_size, a.keys, a.key_seam};
}

/* Starts so many neighbouring @BYTES on their way. */
template <int BYTES>
INLINE void
fetch_bytes(uint32_t to, uint64_t from)
{
  unsigned offset = 16 * thread_afresh();

  if (offset < BYTES)
    start_copy(to + offset, from + offset, true);
}

/* Calls @meet(first token, its stage) for each tile from @first to @end, while what
 * @fetch(first token, its stage) has started for the next is on its way. */
template <int STAGE_BYTES, typename Fetch, typename Meet>
INLINE void
stream(int first, int end, Fetch fetch, Meet meet)
{
  __shared__ uint4 stages[2 * STAGE_BYTES / 16];
  uint32_t base = __cvta_generic_to_shared(stages), stage = 0;

  fetch(first, base);
  for (; first < end; first += TILE) {
    uint32_t arrived = base + stage;

    finish_copies(); /* and every warp has left the other stage */
    stage ^= STAGE_BYTES;
    if (first + TILE < end)
      fetch(first + TILE, base + stage);
    meet(first, arrived);
  }
}

/* Element @i of a fragment of sums in fp32, or in fp16. */
INLINE float
element(const float (&sums)[4], int i)
{
  return sums[i];
}

INLINE float
element(const uint32_t (&sums)[2], int i)
{
  return widen_f16(sums[i / 2] >> i % 2 * 16);
}

/* Matmuls on tokens of @SIZE numbers of 16 bits. */
template <GraftDataType TYPE, int SIZE> struct Flash {
  /* An odd number of 16-byte chunks, so that the eight rows of a matrix lie in different banks. */
  static constexpr int PITCH = 2 * SIZE + 16;
  static constexpr int TILE_BYTES = TILE * PITCH;

  /* [16 tokens, SIZE] in registers. */
  struct Kept {
    uint32_t words[SIZE / 16][4];

    INLINE Kept(const Attention &a, const Head &head)
    {
      FOR_UNROLLED (int half = 0; half < 2; half++) {
        int row = upper_row(a) + 8 * half, channel = thread_afresh() % 4 * 2;
        uint64_t address = head.at(row, channel);
        int left = head.left(row, channel);

        FOR_UNROLLED (int n = 0; n < SIZE / 8; n++)
          words[n / 2][n % 2 * 2 + half] =
            8 * n < left ? *global<const uint32_t>(address + 16 * n) : 0;
      }
    }

    INLINE uint4 operator[](int i) const
    {
      return {words[i][0], words[i][1], words[i][2], words[i][3]};
    }
  };

  /* The same in shared memory. */
  struct Stored {
    uint32_t rows;

    INLINE uint4 operator[](int i) const
    {
      return load_matrices(rows + down_then_across() + 32 * i);
    }
  };

  /* This lane's row of the four matrices of a [16, 16] square. */
  static INLINE uint32_t down_then_across()
  {
    return threadIdx.x % 16 * PITCH + threadIdx.x % 32 / 16 * 16;
  }

  /* Eight lanes copy 128 neighbouring bytes, which suits both memories. */
  static INLINE void fetch(uint32_t tile, const Head &head, int first, int tokens = TILE)
  {
    unsigned thread = thread_afresh();
    int channel = thread % 8 * 8;

#pragma unroll 1
    for (int row = thread / 8; row < tokens; row += blockDim.x / 8) {
      uint64_t from = head.at(first + row, channel);

      FOR_UNROLLED (int across = 0; across < SIZE; across += 64)
        if (channel + across < SIZE)
          start_copy(tile + row * PITCH + 2 * (channel + across), from + 2 * across,
                     across < head.left(first + row, channel));
    }
  }

  /* scores += kept · rowsᵀ, for 8 · N rows of a tile */
  template <typename Sum, int N, typename Tokens>
  static INLINE void compare(Sum (&scores)[N], const Tokens &kept, uint32_t rows)
  {
    unsigned lane = threadIdx.x % 32;

    rows += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 16;
    FOR_UNROLLED (int i = 0; i < SIZE / 16; i++) {
      uint4 own = kept[i];
      uint32_t a[4] = {own.x, own.y, own.z, own.w};

      FOR_UNROLLED (int n = 0; n < N; n += 2) {
        uint4 b = load_matrices(rows + 8 * n * PITCH + 32 * i);

        multiply_add<TYPE>(scores[n], a, b.x, b.y);
        multiply_add<TYPE>(scores[n + 1], a, b.z, b.w);
      }
    }
  }

  /* Weights of so many times 16 passing tokens, as the left operand of a matmul. */
  template <int DEPTH> struct Weights {
    uint32_t words[DEPTH][4];

    Weights() = default;
    INLINE Weights(const float (&weights)[2 * DEPTH][4])
    {
      set(0, weights);
    }

    /* Those of the tokens from @first on. */
    template <int N> INLINE void set(int first, const float (&weights)[N][4])
    {
      FOR_UNROLLED (int i = 0; i < 2 * N; i++)
        words[first / 16 + i / 4][i % 4] =
          narrow<TYPE>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
    }
  };

  /* (left, right) += weights · a [16, 16] square of a tile */
  template <typename Sum>
  static INLINE void mix_square(Sum &left, Sum &right, const uint32_t (&weights)[4],
                                uint32_t square)
  {
    uint4 b = load_matrices_transposed(square + down_then_across());

    multiply_add<TYPE>(left, weights, b.x, b.y);
    multiply_add<TYPE>(right, weights, b.z, b.w);
  }

  /* sums += weights · rows */
  template <int N, int DEPTH>
  static INLINE void mix(float (&sums)[N][4], const Weights<DEPTH> &weights, uint32_t rows)
  {
    FOR_UNROLLED (int k = 0; k < DEPTH; k++)
      FOR_UNROLLED (int n = 0; n < N; n += 2)
        mix_square(sums[n], sums[n + 1], weights.words[k], rows + 16 * (k * PITCH + n));
  }
};

/* Writes the warp's @sums from @first_channel on, with a factor for each of this lane's rows. They
 * stay in fp32 if the head has room for that. */
template <typename Way, int N>
INLINE void
store(const Attention &a, const Head &head, int first_channel, const float (&sums)[N][4],
      float2 factors)
{
  FOR_UNROLLED (int half = 0; half < 2; half++) {
    int row = upper_row(a) + 8 * half, channel = first_channel + thread_afresh() % 4 * 2;
    int left = head.left(row, channel);
    uint64_t address = head.at(row, channel);
    float factor = half == 0 ? factors.x : factors.y;
    auto pair = [&](int n) {
      return float2{factor * sums[n][2 * half], factor * sums[n][2 * half + 1]};
    };

    if (head.bytes == 4) {
      FOR_UNROLLED (int n = 0; n < N; n++)
        if (8 * n < left)
          *global<float2>(address + 32 * n) = pair(n);
    } else {
      FOR_UNROLLED (int n = 0; n < N; n++)
        if (8 * n < left)
          *global<uint32_t>(address + 16 * n) = Way::round(a, pair(n));
    }
  }
}

/* How a pass computes: here with operands of 16 bits and sums in fp32. flash-int8.cuh has the other
 * way. */
template <GraftDataType TYPE, int SIZE_> struct In16Bits : Flash<TYPE, SIZE_> {
  static constexpr int SIZE = SIZE_;
  static constexpr bool IS_INT8 = false;
  using Sum = float[4];

  static INLINE const GraftAttentionOperands &operands(const Attention &a)
  {
    return a.in;
  }

  /* By which the operand has been scaled. */
  static INLINE float factor(const Attention &, int)
  {
    return 1;
  }

  /* To the results' type. */
  static INLINE uint32_t round(const Attention &, float2 pair)
  {
    return narrow<TYPE>(pair.x, pair.y);
  }

  /* The kept queries, and what their scores need of a tile of keys. */
  struct Queries {
    using F = Flash<TYPE, SIZE>;
    static constexpr int BYTES = F::TILE_BYTES;
    typename F::Kept q;

    INLINE Queries(const Attention &a) : q(a, by_query(a, a.in.q))
    {
    }
    static INLINE void fetch(const Attention &a, uint32_t tile, int first)
    {
      F::fetch(tile, by_key(a, a.in.k), first);
    }
    INLINE void score(float (&scores)[TILE / 8][4], uint32_t tile) const
    {
      F::compare(scores, q, tile);
    }
  };
};

/* Where the block writes dk or dv, which are @results 0 and 1 of a part of the split. */
INLINE Head
result_by_key(const Attention &a, int result)
{
  GraftView to = result == 0 ? a.dk : a.dv;

  if (a.split > 0) {
    to = a.partial;
    to.address += 4 * to.pitch * a.batch * a.keys * (2 * own_part(a) + result);
  }
  return {to, a.head_size, a.keys, a.key_seam, a.split > 0 ? 4 : 2};
}

enum Keeping { QUERIES, KEYS };

/* Which of the tile's tokens from @first on this lane's two rows meet. */
template <Keeping KEPT> struct Mask {
  uint32_t bits[2];

  INLINE Mask(const Attention &a, int first)
  {
    const GraftVisibility &visible = a.visible;
    int kept = KEPT == KEYS ? a.keys : a.queries, passing = KEPT == KEYS ? a.queries : a.keys;
    uint64_t table = KEPT == KEYS ? visible.by_key : visible.by_query;
    uint32_t present = bits_below(passing - first);
    int token = upper_row(a);

    if (KEPT == QUERIES && visible.mask != 0)
      present = __ballot_sync(
        WHOLE_WARP, is_present(visible.mask, blockIdx.z, a.keys, first + thread_afresh() % 32));
    FOR_UNROLLED (int half = 0; half < 2; half++) {
      int row = token + 8 * half;

      bits[half] = is_present(KEPT == KEYS ? visible.mask : 0, blockIdx.z, kept, row) ? present : 0;
      if (table != 0 && row < kept)
        bits[half] &= global<const uint32_t>(
          table)[(uint64_t) (blockIdx.z * kept + row) * (padded(passing) / 32) + first / 32];
      if (visible.causal)
        bits[half] &= KEPT == KEYS ? ~bits_below(row - first) : bits_below(row + 1 - first);
    }
  }

  INLINE bool is_empty() const
  {
    return !__any_sync(WHOLE_WARP, bits[0] | bits[1]);
  }

  /* @scores are those of the tile's tokens from @offset on. */
  template <int N> INLINE void hide(float (&scores)[N][4], int offset = 0) const
  {
    if ((bits[0] & bits[1]) == ~0U)
      return;
    offset += thread_afresh() % 4 * 2;
    FOR_UNROLLED (int i = 0; i < 4 * N; i++)
      if (!(bits[i / 2 % 2] >> offset & 1 << (i / 4 * 8 + i % 2)))
        scores[i / 4][i % 4] = -INFINITY;
  }
};

/* From a score and the gradient of its weight, the weight and the gradient of the score. */
INLINE void
derive_softmax(float &score, float &gradient, float scale, float2 offset)
{
  score = power_of_two(scale * LOG2_E * score + offset.x);
  gradient = score * (gradient + offset.y);
}

/* The same for kept keys, and the passing queries that have these @offsets. */
template <int N>
INLINE void
derive_softmax_by_key(float (&scores)[N][4], float (&gradients)[N][4], float scale,
                      const float2 *offsets)
{
  const float4 *pairs = reinterpret_cast<const float4 *>(offsets) + thread_afresh() % 4;

  FOR_UNROLLED (int n = 0; n < N; n++) {
    float4 pair = pairs[4 * n];

    FOR_UNROLLED (int i = 0; i < 4; i++)
      derive_softmax(scores[n][i], gradients[n][i], scale,
                     i % 2 == 0 ? float2{pair.x, pair.y} : float2{pair.z, pair.w});
  }
}

INLINE uint64_t
offsets_from(const Attention &a, int query)
{
  return a.offsets + (head_index(a) * padded(a.queries) + query) * sizeof(float2);
}

#define FLASH_KERNEL(name, rows, least_blocks, ...)                                        \
  extern "C" __global__ __launch_bounds__(2 * (rows), least_blocks) void name(Attention a) \
  {                                                                                        \
    __VA_ARGS__(a);                                                                        \
  }
