/* What both kinds of attention need, and the softmax between cuBLAS's matmuls in the chunked
 * one. */
#include "cuda/kernels/pack.cuh"

/* Bits @first up to @end of a word, either of which may lie outside it. */
INLINE uint32_t
bits_between(int first, int end)
{
  auto below = [](int bit) { return bit <= 0 ? 0 : bit >= 32 ? ~0U : (1U << bit) - 1; };
  return below(end) & ~below(first);
}

/* Which of the 32 keys from @key on lie in the query's ranges. */
INLINE uint32_t
keys_in_reach(const GraftMaskArguments &a, int64_t sample, int query, int key)
{
  uint32_t seen = a.ranges != 0 ? 0 : ~0U;

  for (int i = 0; i < a.n_ranges; i++) {
    int2 range = global<const int2>(a.ranges)[(sample * a.queries + query) * a.n_ranges + i];
    seen |= bits_between(max(range.x, 0) - key, max(range.y, 0) - key);
  }
  return seen & bits_between(0, (a.causal ? min(query + 1, a.keys) : a.keys) - key);
}

/* A warp makes 32 queries × 32 keys, so it can hand them over either way round. */
KERNEL
attention_mask(GraftMaskArguments a)
{
  int key_words = (a.keys + 31) / 32, query_words = (a.queries + 31) / 32, lane = threadIdx.x % 32;
  int64_t tile = thread_index() / 32, sample = tile / key_words / query_words;
  int key_word = tile % key_words, query_word = tile / key_words % query_words;
  int key = 32 * key_word + lane, query = 32 * query_word + lane;

  if (sample >= a.batch)
    return;

  uint32_t present = __ballot_sync(
    WHOLE_WARP,
    key < a.keys && (a.mask == 0 || global<const int32_t>(a.mask)[sample * a.keys + key] != 0));
  uint32_t seen = query < a.queries ? present & keys_in_reach(a, sample, query, 32 * key_word) : 0;

  if (!a.by_key) {
    if (query < a.queries)
      global<uint32_t>(a.bits)[(sample * a.queries + query) * key_words + key_word] = seen;
    return;
  }

  uint32_t seen_by = 0;
#pragma unroll 1
  for (int i = 0; i < 32; i++) {
    uint32_t column = __ballot_sync(WHOLE_WARP, seen >> i & 1);
    seen_by = i == lane ? column : seen_by;
  }
  if (key < a.keys)
    global<uint32_t>(a.bits)[(sample * a.keys + key) * query_words + query_word] = seen_by;
}

/* Eight lanes take one head of one query. The padding gets zeros. */
KERNEL
attention_offsets(GraftOffsetArguments a)
{
  int64_t item = thread_index() / 8, sample = item / a.heads / a.padded_queries;
  int head = item % a.heads, query = item / a.heads % a.padded_queries;
  bool real = sample < a.batch && query < a.queries;
  float dot = 0;

  for (int c = threadIdx.x % 8 * PACK; real && c < a.head_size; c += 8 * PACK) {
    Place at = place_at(graft_seam_row(a.seam, a.queries, sample, query), head * a.head_size + c,
                        (head + 1) * a.head_size);
    Pack y = load(a.y, at), dy = load(a.dy, at);

    FOR_PACK (i)
      dot += y[i] * dy[i];
  }
  dot = warp_sum<8>(dot);
  if (sample >= a.batch || threadIdx.x % 8 != 0)
    return;

  int64_t row = sample * a.heads + head;
  float denominator = real ? global<const float>(a.denominators)[row * a.queries + query] : 0;
  global<float2>(a.offsets)[row * a.padded_queries + query] = {-denominator, -dot};
}

/* In base 2, and −∞ where the query does not see the key. */
INLINE Pack
load_scores(const GraftSoftmaxArguments &a, Place at)
{
  int64_t byte = at.row % a.chunk * ((a.keys + 31) / 32 * 4) + at.channel / PACK;
  uint32_t seen = a.bits != 0 ? global<const uint8_t>(a.bits)[byte] : bits_between(0, at.count);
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
