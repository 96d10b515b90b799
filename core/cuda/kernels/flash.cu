/* Flash attention's forward pass, and the backward pass that runs twice: keeping queries for dq,
 * and keeping keys for dk and dv. That takes seven matmuls, but needs no atomics. */
#include "cuda/kernels/flash-int8.cuh"

template <typename Way>
INLINE void
attend(const Attention &a)
{
  using Queries = typename Way::Queries;
  float scale = a.scale * LOG2_E, peak[2] = {-1e30F, -1e30F}, sum[2] = {}, y[Way::SIZE / 8][4] = {};
  Queries queries(a);

  auto fetch = [&](int first, uint32_t stage) {
    Queries::fetch(a, stage, first);
    Way::fetch(stage + Queries::BYTES, by_key(a, Way::operands(a).v), first);
  };
  stream<Queries::BYTES + Way::TILE_BYTES>(0, a.keys, fetch, [&](int first, uint32_t stage) {
    Mask<QUERIES> mask(a, first);
    float scores[TILE / 8][4] = {};

    if (mask.is_empty())
      return;
    queries.score(scores, stage);
    mask.hide(scores);

    float decay[2];

    /* Weighs the scores against the highest so far, and shrinks what came before to match. */
    FOR_UNROLLED (int half = 0; half < 2; half++) {
      auto score = [&](int i) -> float & { return scores[i / 2][2 * half + i % 2]; };
      float highest = score(0);

      FOR_UNROLLED (int i = 1; i < 8; i++)
        highest = fmaxf(highest, score(i));
      highest = fmaxf(peak[half], scale * warp_maximum<4>(highest));
      decay[half] = power_of_two(peak[half] - highest);
      peak[half] = highest;
      sum[half] *= decay[half];
      FOR_UNROLLED (int i = 0; i < 8; i++)
        sum[half] += score(i) = power_of_two(scale * score(i) - highest);
    }
    if (__any_sync(WHOLE_WARP, fminf(decay[0], decay[1]) < 1)) /* which soon becomes rare */
      FOR_UNROLLED (int i = 0; i < Way::SIZE / 2; i++)
        y[i / 4][i % 4] *= decay[i / 2 % 2];
    Way::mix(y, typename Way::template Weights<TILE / 16>(scores), stage + Queries::BYTES);
  });

  float v_factor = Way::factor(a, GRAFT_SURVEY_V);
  FOR_UNROLLED (int half = 0; half < 2; half++) {
    int token = upper_row(a) + 8 * half;
    float total = warp_sum<4>(sum[half]);

    if (threadIdx.x % 4 == 0 && token < a.queries)
      global<float>(a.denominators)[head_index(a) * a.queries + token] =
        total == 0 ? 0 : peak[half] + log2f(total);
    sum[half] = total == 0 ? 0 : 1 / (total * v_factor);
  }
  store<Way>(a, by_query(a, a.y), 0, y, {sum[0], sum[1]});
}

/* Calls @meet(mask, first token, rows of @one, rows of @other) for each 16 tokens from @first to
 * @end, unless the warp meets none of their tile. */
template <typename Way, Keeping KEPT, typename Meet>
INLINE void
stream_pairs(const Attention &a, const Head &one, const Head &other, int first, int end, Meet meet)
{
  auto fetch = [&](int token, uint32_t stage) {
    Way::fetch(stage, one, token);
    Way::fetch(stage + Way::TILE_BYTES, other, token);
  };

  stream<2 * Way::TILE_BYTES>(first, end, fetch, [&](int token, uint32_t stage) {
    Mask<KEPT> mask(a, token);

    if (mask.is_empty())
      return;
#pragma unroll 1
    for (int row = 0; row < TILE; row += 16)
      meet(mask, token + row, stage + row * Way::PITCH, stage + Way::TILE_BYTES + row * Way::PITCH);
  });
}

template <typename Way>
INLINE void
derive_queries(const Attention &a)
{
  const float2 *offsets = global<const float2>(offsets_from(a, 0));
  float2 own[2] = {offsets[min(upper_row(a), a.queries - 1)],
                   offsets[min(upper_row(a) + 8, a.queries - 1)]};
  float dq[Way::SIZE / 8][4] = {};
  typename Way::Kept q(a, by_query(a, a.in.q)), dy(a, by_query(a, a.in.dy));

  auto meet = [&](const Mask<QUERIES> &mask, int first, uint32_t k, uint32_t v) {
    float scores[2][4] = {}, gradients[2][4] = {};

    Way::compare(scores, q, k);
    Way::compare(gradients, dy, v);
    mask.hide(scores, first % TILE);
    FOR_UNROLLED (int i = 0; i < 8; i++)
      derive_softmax(scores[i / 4][i % 4], gradients[i / 4][i % 4], a.scale, own[i / 2 % 2]);
    Way::mix(dq, typename Way::template Weights<1>(gradients), k);
  };
  stream_pairs<Way, QUERIES>(a, by_key(a, a.in.k), by_key(a, a.in.v), 0, a.keys, meet);
  store<Way>(a, by_query(a, a.dq), 0, dq, {a.scale, a.scale});
}

template <typename Way>
INLINE void
derive_keys(const Attention &a)
{
  /* The channels of dk and dv that fit the registers. Larger heads take two passes. */
  constexpr int SIZE = Way::SIZE,
                WIDTH = SIZE <= (__CUDA_ARCH__ >= 800 ? 128 : 80) ? SIZE : SIZE / 2;
  using Weights = typename Way::template Weights<1>;
  typename Way::Kept k(a, by_key(a, a.in.k)), v(a, by_key(a, a.in.v));

#pragma unroll 1
  for (int channel = 0; channel < SIZE; channel += WIDTH) {
    float dk[WIDTH / 8][4] = {}, dv[WIDTH / 8][4] = {};

    auto meet = [&](const Mask<KEYS> &mask, int first, uint32_t q, uint32_t dy) {
      float scores[2][4] = {}, gradients[2][4] = {};

      Way::compare(scores, k, q);
      Way::compare(gradients, v, dy);
      mask.hide(scores, first % TILE);
      derive_softmax_by_key(scores, gradients, a.scale,
                            global<const float2>(offsets_from(a, first)));
      Way::mix(dv, Weights(scores), dy + 2 * channel);
      Way::mix(dk, Weights(gradients), q + 2 * channel);
    };
    stream_pairs<Way, KEYS>(a, by_query(a, a.in.q), by_query(a, a.in.dy),
                            start_of_part(a, own_part(a)), start_of_part(a, own_part(a) + 1), meet);
    store<Way>(a, result_by_key(a, 0), channel, dk, {a.scale, a.scale});
    store<Way>(a, result_by_key(a, 1), channel, dv, {1, 1});
    __syncthreads(); /* before the next pass takes the tiles */
  }
}

#define PASS(name, ...) FLASH_KERNEL(name, GRAFT_FLASH_ROWS, 2, __VA_ARGS__)
#define PASSES(type, TYPE, SIZE)                                              \
  PASS(flash_##type##_##SIZE##_forward, attend<In16Bits<TYPE, SIZE>>)         \
  PASS(flash_##type##_##SIZE##_queries, derive_queries<In16Bits<TYPE, SIZE>>) \
  PASS(flash_##type##_##SIZE##_keys, derive_keys<In16Bits<TYPE, SIZE>>)

#define PASSES_IN_FP16(SIZE) PASSES(fp16, GRAFT_F16, SIZE)
#define PASSES_IN_BF16(SIZE) PASSES(bf16, GRAFT_BF16, SIZE)
#define PASS_IN_INT8(SIZE) PASS(flash_int8_##SIZE##_forward, attend<In8Bits<SIZE>>)

GRAFT_FLASH_SIZES(PASSES_IN_FP16)
GRAFT_INT8_FLASH_SIZES(PASS_IN_INT8)
#if __CUDA_ARCH__ >= 800
GRAFT_FLASH_SIZES(PASSES_IN_BF16)
#endif
