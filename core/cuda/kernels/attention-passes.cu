/* The passes over memory that come before and after attention's matmuls. Unless a kernel says
 * otherwise, eight lanes take one head of one token, and the grid is [anything, heads, samples]. */
#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/pack.cuh"

constexpr int LANES = 8, TOKENS_AT_ONCE = GRAFT_CUDA_BLOCK / LANES;
constexpr int CHANNELS = GRAFT_SURVEY_CHANNELS;

INLINE Place
place_in_head(const Attention &a, int64_t row, int channel)
{
  return place_at(row, blockIdx.y * a.head_size + channel, (blockIdx.y + 1) * a.head_size);
}

INLINE GraftView
pick(const GraftAttentionOperands &all, int operand)
{
  GraftView k = all.k, v = all.v, q = all.q, dy = all.dy;

  return operand == GRAFT_SURVEY_K   ? k
         : operand == GRAFT_SURVEY_V ? v
         : operand == GRAFT_SURVEY_Q ? q
                                     : dy;
}

INLINE int
count_tokens(const Attention &a, int operand)
{
  return operand < GRAFT_SURVEY_Q ? a.keys : a.queries;
}

/* This lane's share of a token: a pack from each 64 channels. Padding and hidden keys are zeros. */
struct Token {
  static constexpr int COUNT = CHANNELS / LANES;
  Pack packs[2] = {};
  int64_t row;
  bool present;

  INLINE Token(const Attention &a, int operand, int token)
  {
    bool is_key = operand < GRAFT_SURVEY_Q;
    GraftSeam key_seam = a.key_seam, query_seam = a.query_seam;

    row =
      graft_seam_row(is_key ? key_seam : query_seam, count_tokens(a, operand), blockIdx.z, token);
    present = is_key ? is_present(a.visible.mask, blockIdx.z, a.keys, token) : token < a.queries;
    FOR_UNROLLED (int i = 0; i < 2; i++)
      if (present && channel(i) < a.head_size)
        packs[i] = load(pick(a.in, operand), place_in_head(a, row, channel(i)));
  }

  static INLINE int channel(int pack)
  {
    return (pack * LANES + threadIdx.x % LANES) * PACK;
  }
  INLINE float &operator[](int i)
  {
    return packs[i / PACK][i % PACK];
  }

  INLINE float peak()
  {
    float peak = 0;

    FOR_UNROLLED (int i = 0; i < COUNT; i++)
      peak = fmaxf(peak, fabsf((*this)[i]));
    return warp_maximum<LANES>(peak);
  }

  INLINE float sum_of_magnitudes()
  {
    float sum = 0;

    FOR_UNROLLED (int i = 0; i < COUNT; i++)
      sum += fabsf((*this)[i]);
    return warp_sum<LANES>(sum);
  }

  /* Multiplies by a Hadamard matrix of @size, 64 or 128. That spreads a large channel over all, and
   * so too a NaN or an infinity. */
  INLINE void rotate(int size)
  {
    FOR_UNROLLED (int step = 1; step < COUNT; step *= 2) {
      FOR_UNROLLED (int i = 0; i < COUNT; i++) {
        if (i & step || (step == PACK && size < CHANNELS))
          continue;

        float low = (*this)[i], high = (*this)[i + step];
        (*this)[i] = low + high;
        (*this)[i + step] = low - high;
      }
    }
    FOR_UNROLLED (int step = 1; step < LANES; step *= 2)
      FOR_UNROLLED (int i = 0; i < COUNT; i++)
        (*this)[i] = __shfl_xor_sync(WHOLE_WARP, (*this)[i], step) +
                     (threadIdx.x & step ? -(*this)[i] : (*this)[i]);
  }
};

/* Adds the block's @sums of keys, and writes them as [a lane's values, lanes]. */
INLINE void
write_key_sums(const Attention &a, int share, float (&sums)[Token::COUNT])
{
  constexpr int WARPS = GRAFT_CUDA_BLOCK / 32;
  __shared__ float by_warp[WARPS][CHANNELS];
  float total = 0;

  FOR_UNROLLED (int i = 0; i < Token::COUNT; i++) {
    FOR_UNROLLED (int step = LANES; step < 32; step *= 2)
      sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], step);
    if (threadIdx.x % 32 < LANES)
      by_warp[threadIdx.x / 32][i * LANES + threadIdx.x % LANES] = sums[i];
  }
  __syncthreads();
  if (threadIdx.x >= CHANNELS)
    return;
  FOR_UNROLLED (int warp = 0; warp < WARPS; warp++)
    total += by_warp[warp][threadIdx.x];
  global<float>(
    a.key_sums)[(head_index(a) * GRAFT_SURVEY_SHARES + share) * CHANNELS + threadIdx.x] = total;
}

/* A block takes one share of one operand. */
KERNEL
attention_survey(Attention a)
{
  constexpr int SHARES = GRAFT_SURVEY_SHARES;
  int operand = blockIdx.x / SHARES, share = blockIdx.x % SHARES;
  bool needs_sums = operand == GRAFT_SURVEY_K && a.key_sums != 0;
  float peak = 0, logarithms = 0, count = 0, sums[Token::COUNT] = {};
  float4 *result =
    global<float4>(a.surveys) + head_index(a) * GRAFT_N_SURVEYED * SHARES + blockIdx.x;

  if (share * TOKENS_AT_ONCE >= count_tokens(a, operand) && !needs_sums) {
    if (threadIdx.x == 0)
      *result = {};
    return;
  }

#pragma unroll 1
  for (int first = share * TOKENS_AT_ONCE; first < count_tokens(a, operand);
       first += SHARES * TOKENS_AT_ONCE) {
    Token token(a, operand, first + threadIdx.x / LANES);
    float size = operand == GRAFT_SURVEY_DY ? token.sum_of_magnitudes() : token.peak();

    peak = fmaxf(peak, size);
    logarithms += token.present ? __log2f(size) : 0;
    count += token.present;
    FOR_UNROLLED (int i = 0; i < Token::COUNT; i++)
      sums[i] += token[i];
  }

  float4 found = {block_maximum(peak), block_sum(logarithms) / LANES, block_sum(count) / LANES};
  if (threadIdx.x == 0)
    *result = found;
  if (needs_sums)
    write_key_sums(a, share, sums);
}

INLINE void
write_scaled(const Attention &a, const GraftView &to, Token token, float factor)
{
  FOR_UNROLLED (int i = 0; i < Token::COUNT; i++)
    token[i] *= factor;
  FOR_UNROLLED (int i = 0; i < 2; i++)
    if (Token::channel(i) < a.head_size)
      *global<uint4>(to.address + 2 * (token.row * to.pitch + blockIdx.y * a.head_size +
                                       Token::channel(i))) = narrow<GRAFT_F16>(token.packs[i]);
}

/* Writes the codes of a rotated @token, if it @is_real, and gives their step. A code cannot say
 * that a value is not finite, so the step does. */
INLINE float
write_codes(const Attention &a, const GraftView &to, Token token, bool is_real)
{
  float peak = token.peak(), factor = peak > 0 ? 127 / peak : 0;
  uint32_t words[Token::COUNT / 4] = {};

  FOR_UNROLLED (int i = 0; i < Token::COUNT; i++)
    words[i / 4] |= (__float2int_rn(token[i] * factor) & 0xff) << i % 4 * 8;
  FOR_UNROLLED (int i = 0; i < 2; i++)
    if (is_real && Token::channel(i) < a.padded_size)
      *global<uint2>(to.address + 2 * token.row * to.pitch + blockIdx.y * a.padded_size +
                     Token::channel(i)) = {words[2 * i], words[2 * i + 1]};
  return isfinite(token[0]) ? peak * (rsqrtf(a.padded_size) / 127) : token[0];
}

/* Makes the operands of 8-bit attention: the codes of q and of the centred k, and scaled copies in
 * fp16. Each operand has its own run of blocks. */
KERNEL
attention_quantise(Attention a)
{
  __shared__ float mean[CHANNELS];
  int blocks = (max(a.queries, a.keys) + GRAFT_QUANTISED_TOKENS - 1) / GRAFT_QUANTISED_TOKENS;
  int operand = blockIdx.x / blocks, first = blockIdx.x % blocks * GRAFT_QUANTISED_TOKENS;
  int tokens = count_tokens(a, operand), end = min(first + GRAFT_QUANTISED_TOKENS, padded(tokens));
  GraftView scaled = pick(a.scaled, operand);
  GraftAttentionCodes k_codes = a.k_codes, q_codes = a.q_codes;
  GraftAttentionCodes codes = operand == GRAFT_SURVEY_K ? k_codes : q_codes;
  float factor = scaled.address != 0 ? Survey(a, head_index(a), operand).factor() : 0;

  if (operand == GRAFT_SURVEY_K) {
    const float *sums =
      global<const float>(a.key_sums) + head_index(a) * GRAFT_SURVEY_SHARES * CHANNELS;
    float count = Survey(a, head_index(a), operand).count, sum = 0;

    if (threadIdx.x < CHANNELS) {
      FOR_UNROLLED (int share = 0; share < GRAFT_SURVEY_SHARES; share++)
        sum += sums[share * CHANNELS + threadIdx.x];
      mean[threadIdx.x] = __fdividef(sum, fmaxf(count, 1));
    }
    __syncthreads();
  }

#pragma unroll 1
  for (int at = first + threadIdx.x / LANES; at < end; at += TOKENS_AT_ONCE) {
    Token token(a, operand, at);

    if (operand == GRAFT_SURVEY_K && token.present)
      FOR_UNROLLED (int i = 0; i < Token::COUNT; i++)
        token[i] -= mean[i * LANES + threadIdx.x % LANES];
    if (scaled.address != 0 && at < tokens)
      write_scaled(a, scaled, token, factor);
    if (operand != GRAFT_SURVEY_K && operand != GRAFT_SURVEY_Q)
      continue;
    token.rotate(a.padded_size);

    float step = write_codes(a, codes.codes, token, at < tokens);
    if (threadIdx.x % LANES == 0)
      global<float>(codes.steps)[head_index(a) * padded(tokens) + at] = step;
  }
}

/* A query's weights sum to 1, so no sum of terms of its dq exceeds 2 · Σ|dy| · max|v| · max|k|,
 * which becomes 2^30. If a few keys or values dwarf the rest, queries that ignore them would be
 * left with few bits, so such a head sums the remainders too. The tensor cores will give @gain
 * times the true terms. */
INLINE Units
choose_units(const Attention &a, const Survey &k, const Survey &v, float dy_size, float gain)
{
  constexpr float MOST_SPREAD = 5, LEAST_UNIT = 0x1p-120F;
  float centring = a.key_sums != 0 ? 2 : 1;
  float unit = fmaxf(0x1p-29F * dy_size * v.peak * k.peak * centring, LEAST_UNIT);

  return {fminf(1 / (unit * gain), 1 / LEAST_UNIT),
          k.spread() + v.spread() > MOST_SPREAD ? a.fineness : 0, unit * a.scale};
}

INLINE void
clear_sums(const Attention &a, uint64_t sums, int64_t row)
{
  for (int c = threadIdx.x % LANES * 4; c < a.padded_size; c += LANES * 4)
    *global<int4>(sums + 4 * (row * a.padded_size + c)) = {};
}

/* Prepares each query for the backward pass. The padding gets offsets of zero. */
KERNEL
attention_offsets(Attention a)
{
  static_assert(TOKENS_AT_ONCE == TILE);
  int query = thread_index() / LANES;
  unsigned head = head_index(a), index = head * padded(a.queries) + query;
  int64_t row = graft_seam_row(a.query_seam, a.queries, blockIdx.z, query);
  float dot = 0, dy_size = 0;

  for (int c = Token::channel(0); query < a.queries && c < a.head_size; c += LANES * PACK) {
    Pack y = load(a.y, place_in_head(a, row, c)), dy = load(a.in.dy, place_in_head(a, row, c));

    FOR_PACK (i) {
      dot += y[i] * dy[i];
      dy_size += fabsf(dy[i]);
    }
  }

  float2 offset = {
    query < a.queries ? -global<const float>(a.denominators)[head * a.queries + query] : 0,
    -warp_sum<LANES>(dot)};
  if (a.sums != 0) {
    Survey k(a, head, GRAFT_SURVEY_K), v(a, head, GRAFT_SURVEY_V);
    float gain = 1;

    if (a.key_sums != 0) {
      gain = Survey(a, head, GRAFT_SURVEY_DY).factor() * v.factor();
      offset = {offset.x + WEIGHT_EXPONENT, offset.y * gain};
      gain *= k.factor() * (1 << WEIGHT_EXPONENT);
    }

    Units units = choose_units(a, k, v, warp_sum<LANES>(dy_size), gain);
    clear_sums(a, a.sums, index);
    if (units.fineness != 0)
      clear_sums(a, a.remainders, index);
    if (threadIdx.x % LANES == 0)
      global<Units>(a.units)[index] = units;
  }
  if (threadIdx.x % LANES == 0)
    global<float2>(a.offsets)[index] = offset;
}

INLINE Pack
load_sums(uint64_t sums, int64_t index)
{
  int4 even = *global<const int4>(sums + 4 * index),
       odd = *global<const int4>(sums + 4 * index + 128);

  return {(float) even.x, (float) odd.x, (float) even.y, (float) odd.y,
          (float) even.z, (float) odd.z, (float) even.w, (float) odd.w};
}

/* Turns the integer sums into dq. Eight lanes take one pack of eight queries. */
KERNEL
attention_round_dq(Attention a)
{
  int packs = a.head_size / PACK, group = thread_index() / LANES;
  int query = group / packs * LANES + threadIdx.x % LANES, channel = group % packs * PACK;

  if (query >= a.queries)
    return;

  Units units = global<const Units>(a.units)[head_index(a) * padded(a.queries) + query];
  int64_t index = sum_index(a, query) + 16 * channel;
  Pack dq = load_sums(a.sums, index);

  if (units.fineness != 0) {
    Pack remainders = load_sums(a.remainders, index);

    FOR_PACK (i)
      dq[i] += __fdividef(remainders[i], units.fineness);
  }
  FOR_PACK (i)
    dq[i] *= units.unit;
  store(a.dq, place_in_head(a, graft_seam_row(a.query_seam, a.queries, blockIdx.z, query), channel),
        dq);
}

/* Adds the parts of a split pass in their order. The grid is [packs, dk and dv]. */
KERNEL
attention_add_parts(Attention a)
{
  int64_t rows = (int64_t) a.batch * a.keys;
  Place at = own_place({rows, a.heads * a.head_size});
  Pack sum = {};

  if (at.row >= rows)
    return;
#pragma unroll 1
  for (int part = 0; part < 1 << a.split; part++) {
    Pack term = load(a.partial, at.in_row((2 * part + blockIdx.y) * rows + at.row));

    FOR_PACK (i)
      sum[i] += term[i];
  }
  if (blockIdx.y == 0)
    store(a.dk, at, sum);
  else
    store(a.dv, at, sum);
}
