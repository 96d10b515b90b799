/* Attention in tiles, forward and backward: the scores of one block of keys and one group of
 * queries are all that ever exists of the score matrix.
 *
 * Scores are [keys, queries], so a vector holds neighbouring queries. The softmax then needs no
 * sum across lanes, and the head size need not suit the vector's width. Scores are in base 2.
 *
 * In bf16, the weights and their gradients are rounded to be multiplied, as on a GPU. */
#include "cpu/kernels/words.h"

#define KEYS 96L         /* in a block */
#define GROUP 48L        /* queries that meet a block at once */
#define SPAN (8 * GROUP) /* queries that share the copying of each block */

#define NO_PEAK (-1e30F) /* the peak of a query that has seen no key */

typedef struct {
  const Call *call;
  gint64 heads, size, padded_size;
  gint64 words;   /* that hold a head */
  gint64 n_heads; /* in the whole batch */
  gint64 queries, keys;
  GraftSeam query_seam;
  gboolean causal;
  gint64 n_ranges;
  float scale;
  gint64 span;
  gint64 parts; /* backward: tasks for one head */
  gint64 thread_scratch;
} Attention;

/* One thread's scratch. What is "by group" is [span / GROUP][size or words, GROUP]. A factor has
 * its terms along or down its rows. In fp32 both are the same, and share their place. */
typedef struct {
  float *k, *v;  /* [KEYS, words] */
  float *mixed;  /* [KEYS / TERMS, size]: v, or k in the backward pass */
  float *scores; /* [KEYS, GROUP]; then the weights, down */
  float *q_by_group;
  float *result;                        /* by group: y, or dq */
  float *peak, *sum;                    /* [span]; backward: the denominators, and dy·y */
  float *dscores;                       /* the rest is for the backward pass */
  float *weights_along, *dscores_along; /* [KEYS, GROUP / TERMS] */
  float *dy_by_group;
  float *q, *dy; /* [span / TERMS, padded_size] */
} Workspace;

static float *
take_in_bf16(Scratch *scratch, gint64 words, float *in_fp32)
{
  return TERMS > 1 ? take_scratch(scratch, words) : in_fp32;
}

static Workspace
take_workspace(const Attention *self, gboolean backward, Scratch *scratch)
{
  Workspace space = {0};

  space.k = take_scratch(scratch, KEYS * self->words);
  space.v = take_scratch(scratch, KEYS * self->words);
  space.mixed = take_in_bf16(scratch, KEYS / TERMS * self->size, backward ? space.k : space.v);
  space.scores = take_scratch(scratch, KEYS * GROUP);
  space.q_by_group = take_scratch(scratch, self->span * self->words);
  space.result = take_scratch(scratch, self->span * self->size);
  space.peak = take_scratch(scratch, self->span);
  space.sum = take_scratch(scratch, self->span);
  if (backward) {
    space.dscores = take_scratch(scratch, KEYS * GROUP);
    space.weights_along = take_in_bf16(scratch, KEYS * GROUP / TERMS, space.scores);
    space.dscores_along = take_in_bf16(scratch, KEYS * GROUP / TERMS, space.dscores);
    space.dy_by_group = take_scratch(scratch, self->span * self->words);
    space.q = take_scratch(scratch, self->span / TERMS * self->padded_size);
    space.dy = take_scratch(scratch, self->span / TERMS * self->padded_size);
  }
  return space;
}

static Attention
describe(const GraftNode *node, int threads)
{
  gboolean backward = node->op == GRAFT_OP_ATTENTION_GRAD;
  GraftAttentionInputs in = graft_attention_inputs(node);
  const GraftTensor *q = node->in[in.q], *k = node->in[in.k], *ranges = node->in[in.ranges];
  gint64 heads = node->params.attention.heads, size = graft_channels(q) / heads;
  Attention self = {
    .heads = heads,
    .size = size,
    .padded_size = graft_round_up(size, LANES),
    .words = words_for(size),
    .n_heads = graft_batch(q) * heads,
    .queries = graft_tokens(q),
    .keys = graft_tokens(k),
    .query_seam = q->shape.seam,
    .causal = node->params.attention.causal,
    .n_ranges = ranges != NULL ? ranges->shape.dims[2] : 0,
    .scale = 1 / sqrtf((float) size),
    .parts = 1,
  };
  gint64 spans = graft_divide_up(self.queries, size > 64 ? SPAN / 2 : SPAN);
  Scratch measure = {0};

  self.span = graft_round_up(graft_divide_up(self.queries, spans), GROUP);
  while (self.n_heads * self.parts % threads != 0 && self.parts < MIN(spans, 8))
    self.parts++;
  take_workspace(&self, backward, &measure);
  self.thread_scratch = measure.used;
  return self;
}

/* What turns q·k into a score is applied to q in fp32. In bf16 that would round q again, so it is
 * applied to the product. */
INLINE float
gain_of_queries(const Attention *self)
{
  return TERMS == 1 ? self->scale * (float) M_LOG2E : 1;
}

INLINE float
gain_of_products(const Attention *self)
{
  return TERMS == 1 ? 1 : self->scale * (float) M_LOG2E;
}

/* Where @token of @head starts in @tensor. */
static gint64
locate(const Attention *self, const GraftTensor *tensor, gint64 head, gint64 token)
{
  return graft_row_of(tensor, head / self->heads, token) * graft_pitch(tensor) +
         head % self->heads * self->size;
}

/* One head of input @index, from @token on as far as a seam; and the same of a result. */
static Stored
head_of(const Attention *self, int index, gint64 head, gint64 token)
{
  const GraftTensor *tensor = self->call->node->in[index];
  return stored_at(stored_input(self->call, index, graft_pitch(tensor)), 0,
                   locate(self, tensor, head, token));
}

static Stored
head_of_result(const Attention *self, int index, gint64 head, gint64 token)
{
  const GraftTensor *tensor = self->call->node->out[index];
  return stored_at((Stored){self->call->out[index], tensor->type, graft_pitch(tensor)}, 0,
                   locate(self, tensor, head, token));
}

/* Some tokens of one head. */
typedef struct {
  gint64 head, first, count;
} Tokens;

typedef enum { ALONG, DOWN } Direction;

static void
pack_rows(const Attention *self, float *to, gint64 stride, int index, Tokens tokens,
          Direction terms)
{
  GraftSeam seam = self->call->node->in[index]->shape.seam;

  for (gint64 slot = 0, run = 0; slot < tokens.count; slot += run) {
    Stored from = head_of(self, index, tokens.head, tokens.first + slot);

    run = graft_seam_run(seam, tokens.first + slot, tokens.count - slot);
    if (terms == ALONG)
      pack_along(to + slot * stride, stride, from, run, self->size);
    else
      pack_down(to, stride, slot, from, run, self->size);
  }
}

/* How many queries from @slot on are neighbours both in their group and in their tensors. */
static gint64
run_in_group(const Attention *self, Tokens queries, gint64 slot)
{
  return graft_seam_run(self->query_seam, queries.first + slot,
                        MIN(GROUP - slot % GROUP, queries.count - slot));
}

static gint64
place_by_group(gint64 rows, gint64 slot)
{
  return slot / GROUP * GROUP * rows + slot % GROUP;
}

/* Missing queries become zeros, which add nothing to any gradient. */
static void
pack_by_group(const Attention *self, float *to, int index, Tokens queries, float scale)
{
  gint64 floats = graft_round_up(queries.count, GROUP) * self->words;

  memset(to + floats - GROUP * self->words, 0, GROUP * self->words * sizeof(float));
  for (gint64 slot = 0, run = 0; slot < queries.count; slot += run) {
    run = run_in_group(self, queries, slot);
    pack_along_transposed(to + place_by_group(self->words, slot), GROUP,
                          head_of(self, index, queries.head, queries.first + slot), run,
                          self->size);
  }
  for (gint64 i = 0; scale != 1 && i < floats; i += LANES)
    store(to + i, load(to + i) * scale);
}

/* Into the first result. */
static void
unpack_by_group(const Attention *self, const float *from, Tokens queries)
{
  for (gint64 slot = 0, run = 0; slot < queries.count; slot += run) {
    run = run_in_group(self, queries, slot);
    unpack_transposed(head_of_result(self, RESULT, queries.head, queries.first + slot),
                      from + place_by_group(self->size, slot), GROUP, self->size, run);
  }
}

/* A block of keys against a group of queries. */
typedef struct {
  gint64 sample, key, keys;
  gint64 query; /* in the sample */
  gint64 slot;  /* in the span */
  gint64 width; /* queries, rounded up to whole vectors */
} ScoreBlock;

/* out [keys, queries] = block [keys, size] · by_group [size, queries], and zeros for the key that
 * a last word lacks */
static void
compute_scores(const Attention *self, const ScoreBlock *at, const float *block,
               const float *by_group, float *out)
{
  multiply_tile(&(Tile){at->keys, at->width, self->words, block, self->words, 1,
                        by_group + at->slot * self->words, GROUP, out, GROUP, FALSE});
  if (at->keys % TERMS != 0)
    memset(out + at->keys * GROUP, 0, GROUP * sizeof(float));
}

/* by_group [size, queries] += blockᵀ [size, keys] · weights [keys, queries] */
static void
mix(const Attention *self, const ScoreBlock *at, const float *block, const float *weights,
    float *by_group)
{
  multiply_tile(&(Tile){self->size, at->width, words_for(at->keys), block, 1, self->size, weights,
                        GROUP, by_group + at->slot * self->size, GROUP, at->key > 0});
}

static gboolean
is_in_range(const Attention *self, const gint32 *ranges, gint64 key)
{
  for (gint64 i = 0; i < self->n_ranges; i++)
    if (ranges[2 * i] <= key && key < ranges[2 * i + 1])
      return TRUE;
  return FALSE;
}

/* What a query does not see scores −∞. */
static void
score(const Attention *self, const Workspace *space, const ScoreBlock *at)
{
  GraftAttentionInputs in = graft_attention_inputs(self->call->node);
  const gint32 *ranges = self->call->in[in.ranges], *mask = self->call->in[in.mask];

  compute_scores(self, at, space->k, space->q_by_group, space->scores);
  if (!self->causal && mask == NULL && ranges == NULL && at->keys % TERMS == 0)
    return;
  for (gint64 key = at->key; key < at->key + words_for(at->keys) * TERMS; key++) {
    float *scores = space->scores + (key - at->key) * GROUP;
    gint64 masked = self->causal ? MIN(at->width, key - at->query) : 0; /* queries from the first */

    if (key == self->keys || (mask != NULL && mask[at->sample * self->keys + key] == 0))
      masked = at->width;
    for (gint64 i = 0; i < masked; i++)
      scores[i] = -INFINITY;
    for (gint64 i = 0; ranges != NULL && i < MIN(at->width, self->queries - at->query); i++)
      if (!is_in_range(
            self, ranges + (at->sample * self->queries + at->query + i) * 2 * self->n_ranges, key))
        scores[i] = -INFINITY;
  }
}

/* Of the @scores for so many @words of keys, in each lane. */
INLINE Vec
highest(const float *scores, gint64 words)
{
  Vec peak = splat(-INFINITY);

  for (; words > 0; words--, scores += TERMS * GROUP)
    peak = maximum(peak, maximum(load(scores), load(scores + (TERMS - 1) * GROUP)));
  return peak;
}

/* Turns scores into weights against the highest score so far, and rescales what came before. */
static void
update_softmax(const Attention *self, const Workspace *space, const ScoreBlock *at)
{
  const gint64 words = words_for(at->keys);
  const float gain = gain_of_products(self);

  for (gint64 lane = 0; lane < at->width; lane += LANES) {
    float *scores = space->scores + lane, *result = space->result + at->slot * self->size + lane;
    Vec before = at->key > 0 ? load(space->peak + at->slot + lane) : splat(NO_PEAK);
    Vec peak = maximum(before, gain * highest(scores, words)), sum = splat(0);

    for (gint64 word = 0; word < words; word++) {
      Vec weights[TERMS];

      for (int i = 0; i < TERMS; i++)
        weights[i] = power_of_two(gain * load(scores + (word * TERMS + i) * GROUP) - peak);
      store(scores + word * GROUP, join_terms(weights));
      sum += TERMS == 1 ? weights[0] : weights[0] + weights[TERMS - 1];
    }
    if (at->key > 0) {
      Vec decay = power_of_two(before - peak);

      sum += decay * load(space->sum + at->slot + lane);
      for (gint64 i = 0; i < self->size; i++)
        store(result + i * GROUP, decay * load(result + i * GROUP));
    }
    store(space->peak + at->slot + lane, peak);
    store(space->sum + at->slot + lane, sum);
  }
}

static gint64
pack_keys(const Attention *self, const Workspace *space, gint64 head, gint64 key)
{
  GraftAttentionInputs in = graft_attention_inputs(self->call->node);
  gboolean backward = self->call->node->op == GRAFT_OP_ATTENTION_GRAD;
  Tokens keys = {head, key, MIN(KEYS, self->keys - key)};

  pack_rows(self, space->k, self->words, in.k, keys, ALONG);
  if (backward || TERMS == 1)
    pack_rows(self, space->v, self->words, in.v, keys, ALONG);
  if (TERMS > 1)
    pack_rows(self, space->mixed, self->size, backward ? in.k : in.v, keys, DOWN);
  return keys.count;
}

static void
attend_span(const void *data, gint64 index, gint64 end, int thread)
{
  const Attention *self = data;
  const Call *call = self->call;
  Workspace space =
    take_workspace(self, FALSE, &(Scratch){call->scratch, thread * self->thread_scratch});
  gint64 spans = graft_divide_up(self->queries, self->span), head = index / spans;
  gint64 first = index % spans * self->span, count = MIN(self->span, self->queries - first);
  Tokens queries = {head, first, count};

  pack_by_group(self, space.q_by_group, ATTENTION_Q, queries, gain_of_queries(self));
  for (gint64 key = 0; key < self->keys; key += KEYS) {
    gint64 keys = pack_keys(self, &space, head, key);

    for (gint64 slot = 0; slot < count; slot += GROUP) {
      ScoreBlock at = {head / self->heads, key,  keys,
                       first + slot,       slot, graft_round_up(MIN(GROUP, count - slot), LANES)};

      score(self, &space, &at);
      update_softmax(self, &space, &at);
      mix(self, &at, space.mixed, space.scores, space.result);
    }
  }

  for (gint64 slot = 0; slot < count; slot += LANES) {
    float *result = space.result + place_by_group(self->size, slot);
    Vec share = choose(load(space.peak + slot) > NO_PEAK, 1 / load(space.sum + slot), splat(0));

    for (gint64 i = 0; i < self->size; i++)
      store(result + i * GROUP, share * load(result + i * GROUP));
  }
  unpack_by_group(self, space.result, queries);
  for (gint64 slot = 0; slot < count; slot++)
    call->out[ATTENTION_DENOMINATORS][head * self->queries + first + slot] =
      space.peak[slot] > NO_PEAK ? space.peak[slot] + log2f(space.sum[slot]) : 0;
}

static gint64
attention_scratch(const GraftNode *node, int threads)
{
  return threads * describe(node, threads).thread_scratch;
}

static void
run_attention(const Call *call)
{
  Attention self = describe(call->node, call->threads);

  self.call = call;
  graft_thread_pool_run(call->pool, self.n_heads * graft_divide_up(self.queries, self.span), 1,
                        attend_span, &self);
}

const GraftCpuKernel ISA(attention) = {run_attention, attention_scratch};

/* The backward pass repeats the scores. Each task sums dk and dv for its own queries, and the
 * tasks' sums are then added in a fixed order. */

/* dk [keys, padded_size], then dv, of one task */
static float *
partial_sums(const Attention *self, gint64 task)
{
  return self->call->scratch + self->call->threads * self->thread_scratch +
         task * 2 * self->keys * self->padded_size;
}

static void
pack_span(const Attention *self, const Workspace *space, Tokens queries)
{
  const float *denominators = self->call->in[ATTENTION_GRAD_DENOMINATORS];

  pack_by_group(self, space->q_by_group, ATTENTION_GRAD_Q, queries, gain_of_queries(self));
  pack_by_group(self, space->dy_by_group, ATTENTION_GRAD_DY, queries, 1);
  memset(space->q, 0, self->span / TERMS * self->padded_size * sizeof(float));
  memset(space->dy, 0, self->span / TERMS * self->padded_size * sizeof(float));
  pack_rows(self, space->q, self->padded_size, ATTENTION_GRAD_Q, queries, DOWN);
  pack_rows(self, space->dy, self->padded_size, ATTENTION_GRAD_DY, queries, DOWN);

  memset(space->sum, 0, self->span * sizeof(float));
  memset(space->peak, 0, self->span * sizeof(float));
  memcpy(space->peak, denominators + queries.head * self->queries + queries.first,
         queries.count * sizeof(float));
  for (gint64 slot = 0, run = 0; slot < queries.count; slot += run) {
    Stored y = head_of(self, ATTENTION_GRAD_Y, queries.head, queries.first + slot),
           dy = head_of(self, ATTENTION_GRAD_DY, queries.head, queries.first + slot);

    run = graft_seam_run(self->query_seam, queries.first + slot, queries.count - slot);
    for (gint64 row = 0; row < run; row++) {
      Vec dot = splat(0);

      FOR_LANES (i, n, self->size)
        dot += load_stored(stored_at(dy, row, i), n) * load_stored(stored_at(y, row, i), n);
      space->sum[slot + row] = total(dot);
    }
  }
}

/* Turns the scores into weights, and the weights' gradients into those of the scores. */
static void
derive_softmax(const Attention *self, const Workspace *space, const ScoreBlock *at)
{
  const float scale = self->scale, gain = gain_of_products(self);
  const gint64 words = words_for(at->keys);

  for (gint64 lane = 0; lane < at->width; lane += LANES) {
    Vec denominator = load(space->peak + at->slot + lane),
        mean = load(space->sum + at->slot + lane);
    float *scores = space->scores + lane, *dscores = space->dscores + lane;
    float *weights_along = space->weights_along + lane / TERMS,
          *dscores_along = space->dscores_along + lane / TERMS;

    for (gint64 word = 0; word < words; word++) {
      Vec weights[TERMS], slopes[TERMS];

      for (int i = 0; i < TERMS; i++) {
        weights[i] = power_of_two(gain * load(scores + (word * TERMS + i) * GROUP) - denominator);
        slopes[i] = weights[i] * scale * (load(dscores + (word * TERMS + i) * GROUP) - mean);
      }
      store_terms(weights_along + word * GROUP, GROUP / TERMS, weights);
      store_terms(dscores_along + word * GROUP, GROUP / TERMS, slopes);
      if (TERMS > 1)
        store(dscores + word * GROUP, join_terms(slopes));
    }
  }
}

/* sums [keys, padded_size] += weights [keys, queries] · rows [queries, padded_size] */
static void
gather(const Attention *self, const ScoreBlock *at, const float *weights, const float *rows,
       float *sums)
{
  const gint64 padded = self->padded_size;

  multiply_tile(&(Tile){at->keys, padded, at->width / TERMS, weights, GROUP / TERMS, 1,
                        rows + at->slot / TERMS * padded, padded, sums + at->key * padded, padded,
                        TRUE});
}

static void
derive_block(const Attention *self, const Workspace *space, const ScoreBlock *at, float *dk,
             float *dv)
{
  score(self, space, at);
  compute_scores(self, at, space->v, space->dy_by_group, space->dscores);
  derive_softmax(self, space, at);
  gather(self, at, space->weights_along, space->dy, dv);
  gather(self, at, space->dscores_along, space->q, dk);
  mix(self, at, space->mixed, space->dscores, space->result);
}

static void
derive_part(const void *data, gint64 task, gint64 end, int thread)
{
  const Attention *self = data;
  const Call *call = self->call;
  Workspace space =
    take_workspace(self, TRUE, &(Scratch){call->scratch, thread * self->thread_scratch});
  float *dk = partial_sums(self, task), *dv = dk + self->keys * self->padded_size;
  gint64 head = task / self->parts;

  memset(dk, 0, 2 * self->keys * self->padded_size * sizeof(float));
  for (gint64 first = task % self->parts * self->span; first < self->queries;
       first += self->parts * self->span) {
    gint64 count = MIN(self->span, self->queries - first);
    Tokens queries = {head, first, count};

    pack_span(self, &space, queries);
    for (gint64 key = 0; key < self->keys; key += KEYS) {
      gint64 keys = pack_keys(self, &space, head, key);

      for (gint64 slot = 0; slot < count; slot += GROUP)
        derive_block(self, &space,
                     &(ScoreBlock){head / self->heads, key, keys, first + slot, slot,
                                   graft_round_up(MIN(GROUP, count - slot), LANES)},
                     dk, dv);
    }
    unpack_by_group(self, space.result, queries);
  }
}

static void
add_up_keys(const Attention *self, Tokens keys)
{
  Stored dk_rows = head_of_result(self, ATTENTION_GRAD_DK, keys.head, keys.first),
         dv_rows = head_of_result(self, ATTENTION_GRAD_DV, keys.head, keys.first);

  for (gint64 row = 0, key = keys.first; row < keys.count; row++, key++) {
    FOR_LANES (i, n, self->size) {
      Vec dk = splat(0), dv = splat(0);

      for (gint64 task = keys.head * self->parts; task < (keys.head + 1) * self->parts; task++) {
        dk += load(partial_sums(self, task) + key * self->padded_size + i);
        dv += load(partial_sums(self, task) + (self->keys + key) * self->padded_size + i);
      }
      store_stored(stored_at(dk_rows, row, i), n, dk);
      store_stored(stored_at(dv_rows, row, i), n, dv);
    }
  }
}

static void
add_up_parts(const void *data, gint64 begin, gint64 end, int thread)
{
  const Attention *self = data;
  GraftTensor *const *results = self->call->node->out;

  for (gint64 run = 0; begin < end; begin += run) {
    gint64 key = begin % self->keys;

    run = graft_seam_run(results[ATTENTION_GRAD_DK]->shape.seam, key,
                         MIN(end - begin, self->keys - key));
    run = graft_seam_run(results[ATTENTION_GRAD_DV]->shape.seam, key, run);
    add_up_keys(self, (Tokens){begin / self->keys, key, run});
  }
}

static gint64
attention_grad_scratch(const GraftNode *node, int threads)
{
  Attention self = describe(node, threads);
  return threads * self.thread_scratch +
         self.n_heads * self.parts * 2 * self.keys * self.padded_size;
}

static void
run_attention_grad(const Call *call)
{
  Attention self = describe(call->node, call->threads);

  self.call = call;
  graft_thread_pool_run(call->pool, self.n_heads * self.parts, 1, derive_part, &self);
  graft_thread_pool_run(call->pool, self.n_heads * self.keys,
                        graft_divide_up(STREAM_GRAIN, self.size), add_up_parts, &self);
}

const GraftCpuKernel ISA(attention_grad) = {run_attention_grad, attention_grad_scratch};
