/* Attention's masks as bits or as an order of the keys, and the softmax between cuBLAS's matmuls in
 * chunked attention. */
#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/pack.cuh"

/* Which of the 32 keys from @key on lie in the query's ranges. */
INLINE uint32_t
keys_in_reach(const GraftMaskArguments &a, int64_t sample, int query, int key)
{
  uint32_t seen = 0;

  for (int i = 0; i < a.n_ranges; i++) {
    int2 range = global<const int2>(a.ranges)[(sample * a.queries + query) * a.n_ranges + i];
    seen |= bits_below(max(range.y, 0) - key) & ~bits_below(max(range.x, 0) - key);
  }
  return seen;
}

/* A warp makes 32 queries × 32 keys, so it can hand them over both ways round. */
KERNEL
attention_mask(GraftMaskArguments a)
{
  int key_words = (a.keys + 31) / 32, query_words = (a.queries + 31) / 32, lane = threadIdx.x % 32;
  int64_t tile = thread_index() / 32, sample = tile / key_words / query_words;
  int key_word = tile % key_words, query_word = tile / key_words % query_words;
  int key = 32 * key_word + lane, query = 32 * query_word + lane;

  if (sample >= a.batch)
    return;

  uint32_t present = __ballot_sync(WHOLE_WARP, is_present(a.mask, sample, a.keys, key));
  uint32_t seen = query < a.queries ? present & keys_in_reach(a, sample, query, 32 * key_word) : 0;
  uint32_t seen_by = 0;

#pragma unroll 1
  for (int i = 0; i < 32; i++) {
    uint32_t column = __ballot_sync(WHOLE_WARP, seen >> i & 1);
    seen_by = i == lane ? column : seen_by;
  }
  if (query < a.queries)
    global<uint32_t>(a.by_query)[(sample * a.queries + query) * key_words + key_word] = seen;
  if (key < a.keys)
    global<uint32_t>(a.by_key)[(sample * a.keys + key) * query_words + query_word] = seen_by;
}

/* One block takes all keys, and each warp a run of them. Hidden keys fill the copy from its end.
 * If all are hidden, the queries see one of those, whose zeros give the result that is due. */
KERNEL
attention_place_keys(GraftCompactArguments a)
{
  constexpr int WARPS = GRAFT_CUDA_BLOCK / 32;
  __shared__ int counts[WARPS];
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, shown = 0;
  int run = (a.keys + GRAFT_CUDA_BLOCK - 1) / GRAFT_CUDA_BLOCK * 32, first = warp * run;

  for (int key = first + lane; key < first + run; key += 32)
    shown += is_present(a.mask, 0, a.keys, key);
  shown = (int) warp_sum((float) shown);
  if (lane == 0)
    counts[warp] = shown;
  __syncthreads();

  shown = 0; /* before the keys at hand */
  for (int other = 0; other < warp; other++)
    shown += counts[other];
  for (int key = first + lane; key < first + run; key += 32) {
    uint32_t present = __ballot_sync(WHOLE_WARP, is_present(a.mask, 0, a.keys, key));
    int before = shown + __popc(present & bits_below(lane));

    if (key < a.keys)
      global<int32_t>(a.places)[key] = present >> lane & 1 ? before : a.keys - 1 - (key - before);
    shown += __popc(present);
  }
  if (threadIdx.x == GRAFT_CUDA_BLOCK - 1) {
    *global<int32_t>(a.query_count) = a.queries;
    *global<int32_t>(a.key_count) = max(shown, 1);
  }
}

KERNEL
attention_compact(GraftCompactArguments a)
{
  Place at = own_place({a.keys, a.channels});

  if (at.row >= a.keys)
    return;

  Place in_copy = at.in_row(global<const int32_t>(a.places)[at.row]);
  bool present = is_present(a.mask, 0, a.keys, at.row);

  FOR_UNROLLED (int i = 0; i < 2; i++)
    if (a.backward)
      store(a.own[i], at, present ? load(a.copies[i], in_copy) : Pack{});
    else
      store(a.copies[i], in_copy, present ? load(a.own[i], at) : Pack{});
}

/* In base 2, and −∞ where the query does not see the key. */
INLINE Pack
load_scores(const GraftSoftmaxArguments &a, Place at)
{
  int query = at.row % a.chunk, key = at.channel;
  int64_t byte = (int64_t) query * ((a.keys + 31) / 32 * 4) + key / PACK;
  uint32_t seen = a.visible.by_query != 0 ? global<const uint8_t>(a.visible.by_query)[byte] : ~0U;

  seen &= bits_below((a.visible.causal ? min(a.first_query + query + 1, a.keys) : a.keys) - key);
#pragma unroll 1
  for (int i = 0; a.visible.mask != 0 && i < PACK; i++)
    seen &= ~(!is_present(a.visible.mask, 0, a.keys, key + i) << i);

  Pack scores = load(a.scores, at);
  FOR_PACK (i)
    scores[i] = seen >> i & 1 ? scores[i] * a.scale * LOG2_E : -INFINITY;
  return scores;
}

#define FOR_KEYS(at, a)                                                                         \
  for (Place at = place_at(thread_index() / 32, threadIdx.x % 32 * PACK, a.keys); at.count > 0; \
       at = place_at(at.row, at.channel + 32 * PACK, a.keys))

/* A warp takes a row. A query that sees nothing gets no weights at all. */
KERNEL
softmax(GraftSoftmaxArguments a)
{
  int64_t row = thread_index() / 32;
  float peak = -1e30F, sum = 0;

  if (row >= (int64_t) a.heads * a.chunk)
    return;
  FOR_KEYS (at, a) {
    Pack scores = load_scores(a, at);
    float before = peak;

    FOR_PACK (i)
      peak = fmaxf(peak, scores[i]);
    sum *= power_of_two(before - peak);
    FOR_PACK (i)
      sum += power_of_two(scores[i] - peak);
  }

  float highest = warp_maximum(peak);
  sum = warp_sum(sum * power_of_two(peak - highest));

  float share = sum == 0 ? 0 : 1 / sum;
  FOR_KEYS (at, a) {
    Pack weights = load_scores(a, at);

    FOR_PACK (i)
      weights[i] = power_of_two(weights[i] - highest) * share;
    store(a.weights, at, weights);
  }
  if (threadIdx.x % 32 == 0)
    global<float>(a.denominators)[row / a.chunk * a.queries + row % a.chunk] =
      sum == 0 ? 0 : highest + log2f(sum);
}

KERNEL
softmax_grad(GraftSoftmaxArguments a)
{
  int64_t row = thread_index() / 32;

  if (row >= (int64_t) a.heads * a.chunk)
    return;

  float2 offset = global<const float2>(a.offsets)[row / a.chunk * a.queries + row % a.chunk];
  FOR_KEYS (at, a) {
    Pack weights = load_scores(a, at), dscores = load(a.dweights, at);

    FOR_PACK (i) {
      weights[i] = power_of_two(weights[i] + offset.x);
      dscores[i] = weights[i] * (dscores[i] + offset.y);
    }
    store(a.weights, at, weights);
    store(a.dscores, at, dscores);
  }
}
