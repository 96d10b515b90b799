/* Flash attention's backward pass in five matmuls.
 *
 * A block keeps keys, and each warp sums dk and dv for its own. The warps leave the gradients of a
 * tile's scores in shared memory. One barrier later, the block multiplies those by all its keys,
 * and adds the result to dq in fixed point. Integer sums are the same in any order, so the atomics
 * leave the pass deterministic. attention_offsets chooses the units, and attention_round_dq reads
 * the sums.
 *
 * Each block adds to all of a head's dq, so blocks are as large as the registers allow. With 128
 * keys, one byte is added for every 320 operations on the tensor cores. */
#include "cuda/kernels/flash-int8.cuh"

template <typename Way, int ROWS> struct AtomicPass {
  static constexpr int SIZE = Way::SIZE, WARPS = ROWS / 16;
  static constexpr int STAGES = HAS_ASYNCHRONOUS_COPIES ? 2 : 1;
  using Sum = typename Way::Sum;
  using Weights = typename Way::template Weights<TILE / 16>;
  using KeyCodes = Codes<SIZE, KEYS>;

  /* Within a stage. The gradients of the scores are [warp][16 queries][8 keys][8 queries][lane], so
   * that load_matrices_transposed() makes a left operand of them. A warp's flag says that it met a
   * query. */
  static constexpr int Q = 0, DY = Q + Way::TILE_BYTES, OFFSETS = DY + Way::TILE_BYTES;
  static constexpr int DSCORES = OFFSETS + TILE * sizeof(float2), FLAGS = DSCORES + 2 * ROWS * TILE;
  static constexpr int CODES = FLAGS + 16, STAGE = CODES + (Way::IS_INT8 ? KeyCodes::BYTES : 0);

  static_assert(ROWS * Way::PITCH + STAGES * STAGE ==
                GRAFT_ATOMIC_SHARED_BYTES(SIZE, ROWS, Way::IS_INT8, STAGES));

  static INLINE uint32_t keys()
  {
    extern __shared__ uint4 dynamic_memory[];
    return __cvta_generic_to_shared(dynamic_memory);
  }

  static INLINE uint32_t stage_of(int query)
  {
    return keys() + ROWS * Way::PITCH + (unsigned) query / TILE % STAGES * STAGE;
  }

  static INLINE void fetch(const Attention &a, int first)
  {
    uint32_t stage = stage_of(first);

    Way::fetch(stage + Q, by_query(a, Way::operands(a).q), first);
    Way::fetch(stage + DY, by_query(a, Way::operands(a).dy), first);
    fetch_bytes<TILE * sizeof(float2)>(stage + OFFSETS, offsets_from(a, first));
    if constexpr (Way::IS_INT8)
      KeyCodes::fetch(a, stage + CODES, first);
  }

  /* The registers have no room for k in 16 bits, but dq needs it in shared memory anyway. */
  static INLINE auto keep_keys(const Attention &a)
  {
    if constexpr (Way::IS_INT8)
      return KeyCodes(a);
    else
      return typename Way::Stored{keys() + threadIdx.x / 32 * 16 * Way::PITCH};
  }

  template <typename Keys>
  static INLINE void meet(const Attention &a, int first, const Keys &k, const typename Way::Kept &v,
                          float (&dk)[SIZE / 8][4], float (&dv)[SIZE / 8][4])
  {
    Mask<KEYS> mask(a, first);
    bool is_empty = mask.is_empty();
    uint32_t stage = stage_of(first), warp = thread_afresh() / 32, lane = thread_afresh() % 32;
    uint32_t *handed = shared<uint32_t>(stage + DSCORES) + warp * 8 * TILE + lane;
    Weights weights, dscores;

    if (lane == 0)
      shared<uint8_t>(stage + FLAGS)[warp] = !is_empty;
    if (is_empty) {
      FOR_UNROLLED (int i = 0; i < TILE / 4; i++)
        handed[32 * i] = 0;
      return;
    }

    FOR_UNROLLED (int row = 0; row < TILE; row += 16) {
      float scores[2][4] = {}, gradients[2][4];
      Sum dweights[2] = {};

      if constexpr (Way::IS_INT8)
        k.score(scores, stage + CODES, row);
      else
        Way::compare(scores, k, stage + Q + row * Way::PITCH);
      Way::compare(dweights, v, stage + DY + row * Way::PITCH);
      mask.hide(scores, row);
      FOR_UNROLLED (int i = 0; i < 8; i++)
        gradients[i / 4][i % 4] = element(dweights[i / 4], i % 4);
      derive_softmax_by_key(scores, gradients, a.scale,
                            shared<const float2>(stage + OFFSETS) + row);
      weights.set(row, scores);
      dscores.set(row, gradients);
    }
    FOR_UNROLLED (int i = 0; i < TILE / 4; i++)
      handed[32 * i] = dscores.words[i / 4][i % 2 * 2 + i / 2 % 2];
    Way::mix(dv, weights, stage + DY);
    Way::mix(dk, dscores, stage + Q);
  }

  /* Adds the terms of one of this lane's two queries. An integer cannot say that a term is not
   * finite, so the query's unit does. */
  template <int N>
  static INLINE void add_terms(const Attention &a, const Sum (&dq)[N], int half, uint64_t index,
                               Units *units, float2 scaling)
  {
    auto term = [&](int i) { return __fmul_rn(element(dq[i / 2], 2 * half + i % 2), scaling.x); };
    auto offset = [&](int i) { return 4 * (i / 2 * 128 + half * 64 + i % 2 * 32); };
    bool fits = true;

    FOR_UNROLLED (int i = 0; i < 2 * N; i++) {
      fits &= fabsf(term(i)) < 0x1p31F;
      add_atomically(a.sums + 4 * index + offset(i), __float2int_rn(term(i)));
    }
    if (scaling.y != 0)
      FOR_UNROLLED (int i = 0; i < 2 * N; i++)
        add_atomically(a.remainders + 4 * index + offset(i),
                       __float2int_rn((term(i) - rintf(term(i))) * scaling.y));
    if (!fits)
      units->unit = __uint_as_float(0x7fffffff);
  }

  static INLINE bool has_met(uint32_t stage)
  {
    const uint32_t *flags = shared<const uint32_t>(stage + FLAGS);
    return (flags[0] | flags[WARPS / 4 - 1]) != 0;
  }

  /* dq += dscores · k for the tile from @first on. A warp takes 16 queries by WIDTH channels. */
  static INLINE void add_to_dq(const Attention &a, int first)
  {
    constexpr int WIDTH = SIZE % (16 * WARPS) == 0 ? 32 : 16;
    uint32_t stage = stage_of(first), lane = thread_afresh() % 32;

    if (!has_met(stage))
      return;
#pragma unroll 1
    for (unsigned job = thread_afresh() / 32; job < 2 * SIZE / WIDTH; job += WARPS) {
      unsigned query = first + job % 2 * 16 + lane / 4, channel = job / 2 * WIDTH;
      Units *units = global<Units>(a.units) + head_index(a) * padded(a.queries) + query;
      float2 scalings[2] = {*reinterpret_cast<float2 *>(units),
                            *reinterpret_cast<float2 *>(units + 8)};
      uint64_t index = sum_index(a, query) + (16 * channel + lane % 4);
      Sum dq[WIDTH / 8] = {};

      FOR_UNROLLED (int warp = 0; warp < WARPS; warp++) {
        uint4 m =
          load_matrices_transposed(stage + DSCORES + (2 * warp + job % 2) * 512 + 16 * lane);

        FOR_UNROLLED (int n = 0; n < WIDTH / 8; n += 2)
          Way::mix_square(dq[n], dq[n + 1], {m.x, m.y, m.z, m.w},
                          keys() + 16 * (warp * Way::PITCH + n) + 2 * channel);
      }
      FOR_UNROLLED (int half = 0; half < 2; half++)
        add_terms(a, dq, half, index, units + 8 * half, scalings[half]);
    }
  }

  static INLINE void run(const Attention &a)
  {
    int start = start_of_part(a, own_part(a)), end = start_of_part(a, own_part(a) + 1);
    float dk[SIZE / 8][4] = {}, dv[SIZE / 8][4] = {};

    Way::fetch(keys(), by_key(a, Way::operands(a).k), first_kept(a), ROWS);
    if (STAGES > 1)
      fetch(a, start);

    auto k = keep_keys(a);
    typename Way::Kept v(a, by_key(a, Way::operands(a).v));

    for (int first = start;; first += TILE) {
      int next = first + (STAGES - 1) * TILE;

      finish_copies(); /* and every warp has met the tile before */
      if (next < end)
        fetch(a, next);
      if (first > start)
        add_to_dq(a, first - TILE);
      if (first == end)
        break;
      if (STAGES == 1)
        __syncthreads();
      meet(a, first, k, v, dk, dv);
    }

    float dv_gain = Way::factor(a, GRAFT_SURVEY_DY) * (Way::IS_INT8 ? 1 << WEIGHT_EXPONENT : 1);
    float dk_gain = dv_gain * Way::factor(a, GRAFT_SURVEY_V) * Way::factor(a, GRAFT_SURVEY_Q);
    float dk_factor = __fdividef(a.scale, dk_gain), dv_factor = __fdividef(1, dv_gain);

    store<Way>(a, result_by_key(a, 0), 0, dk, {dk_factor, dk_factor});
    store<Way>(a, result_by_key(a, 1), 0, dv, {dv_factor, dv_factor});
  }
};

#define ATOMIC(type, SIZE, ROWS, ...)                                   \
  FLASH_KERNEL(flash_##type##_##SIZE##_atomic_##ROWS, ROWS, 128 / ROWS, \
               AtomicPass<__VA_ARGS__, ROWS>::run)

#define ATOMIC_IN_FP16(SIZE, ROWS) ATOMIC(fp16, SIZE, ROWS, In16Bits<GRAFT_F16, SIZE>)
#define ATOMIC_IN_BF16(SIZE, ROWS) ATOMIC(bf16, SIZE, ROWS, In16Bits<GRAFT_BF16, SIZE>)
#define ATOMIC_IN_INT8(SIZE, ROWS) ATOMIC(int8, SIZE, ROWS, In8Bits<SIZE>)

GRAFT_ATOMIC_TILES(ATOMIC_IN_FP16)
GRAFT_INT8_ATOMIC_TILES(ATOMIC_IN_INT8)
#if __CUDA_ARCH__ >= 800
GRAFT_ATOMIC_TILES(ATOMIC_IN_BF16)
#endif
