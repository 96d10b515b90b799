/* Attention as cuBLAS matmuls around a softmax, for a chunk of the scores at a time. */
#include "cuda/attention/ways.h"

/* Some heads and queries of one sample, against all its keys. It ends at the queries' seam, and
 * each side of the keys' seam takes a matmul of its own. */
typedef struct {
  GraftLaunchContext *ctx;
  const Attention *attention;
  gint64 most_heads, most_queries, pitch; /* of the scores */
  gint64 sample, head, query;
  gint64 heads, queries;
} Chunk;

static Chunk
before_first_chunk(GraftLaunchContext *ctx, const Attention *self)
{
  gint64 pitch = graft_round_up(self->keys, GRAFT_CUDA_PACK);
  gint64 rows = graft_divide_up(ctx->settings.chunk, pitch);

  return (Chunk){ctx, self, CLAMP(rows / self->queries, 1, self->heads),
                 MIN(self->queries, graft_round_up(rows, 8)), .pitch = pitch};
}

static gboolean
next_chunk(Chunk *chunk)
{
  const Attention *self = chunk->attention;

  if ((chunk->query += chunk->queries) == self->queries) {
    chunk->query = 0;
    if ((chunk->head += chunk->heads) == self->heads) {
      chunk->head = 0;
      chunk->sample++;
    }
  }
  chunk->heads = MIN(chunk->most_heads, self->heads - chunk->head);
  chunk->queries = graft_seam_run(self->query_seam, chunk->query,
                                  MIN(chunk->most_queries, self->queries - chunk->query));
  return chunk->sample < self->batch && chunk->ctx->gpu != NULL;
}

static GraftView
scratch_scores(const Chunk *chunk, GraftDataType type)
{
  return scratch_view(chunk->ctx, type, chunk->most_heads * chunk->most_queries, chunk->pitch);
}

/* The keys on one side of their seam: all, if they have none. */
typedef struct {
  gint64 first, count;
} Side;

static Side
side_from(const Attention *self, gint64 key)
{
  return (Side){key, graft_seam_run(self->key_seam, key, self->keys - key)};
}

#define FOR_SIDES(side, self)                            \
  for (Side side = side_from(self, 0); (side).count > 0; \
       (side) = side_from(self, (side).first + (side).count))

static GraftOperand
as_scores(const Chunk *chunk, GraftView scores, Side side, gboolean transposed)
{
  return (GraftOperand){some_channels(scores, side.first, side.count), transposed,
                        chunk->queries * chunk->pitch};
}

static GraftOperand
heads_from(const Chunk *chunk, GraftView tensor, gint64 row, gboolean transposed)
{
  gint64 size = chunk->attention->head_size;
  return (GraftOperand){some_channels(from_row(tensor, row), chunk->head * size, size), transposed,
                        size};
}

static GraftOperand
at_queries(const Chunk *chunk, GraftView tensor)
{
  const Attention *self = chunk->attention;
  return heads_from(chunk, tensor,
                    graft_seam_row(self->query_seam, self->queries, chunk->sample, chunk->query),
                    FALSE);
}

static GraftOperand
at_keys(const Chunk *chunk, GraftView tensor, Side side, gboolean transposed)
{
  const Attention *self = chunk->attention;
  return heads_from(chunk, tensor,
                    graft_seam_row(self->key_seam, self->keys, chunk->sample, side.first),
                    transposed);
}

/* scores [queries, keys] = by_query [queries, size] · by_keyᵀ */
static void
compute_scores(const Chunk *chunk, GraftView scores, GraftView by_query, GraftView by_key)
{
  const Attention *self = chunk->attention;

  FOR_SIDES (side, self)
    multiply(chunk->ctx,
             (GraftGemm){chunk->queries, side.count, self->head_size, at_queries(chunk, by_query),
                         at_keys(chunk, by_key, side, TRUE), as_scores(chunk, scores, side, FALSE),
                         1, .count = chunk->heads});
}

/* by_query [queries, size] = scale · weights [queries, keys] · by_key */
static void
mix_keys(const Chunk *chunk, GraftView by_query, float scale, GraftView weights, GraftView by_key)
{
  const Attention *self = chunk->attention;

  FOR_SIDES (side, self)
    multiply(chunk->ctx,
             (GraftGemm){chunk->queries, self->head_size, side.count,
                         as_scores(chunk, weights, side, FALSE),
                         at_keys(chunk, by_key, side, FALSE), at_queries(chunk, by_query), scale,
                         side.first > 0, chunk->heads});
}

/* by_key [keys, size] += scale · weightsᵀ · by_query */
static void
mix_queries(const Chunk *chunk, GraftView by_key, float scale, GraftView weights,
            GraftView by_query)
{
  const Attention *self = chunk->attention;

  FOR_SIDES (side, self)
    multiply(chunk->ctx,
             (GraftGemm){side.count, self->head_size, chunk->queries,
                         as_scores(chunk, weights, side, TRUE), at_queries(chunk, by_query),
                         at_keys(chunk, by_key, side, FALSE), scale, chunk->query > 0,
                         chunk->heads});
}

/* Adds the chunk's place to its @scores. The denominators or offsets have so many @queries for each
 * head. */
static GraftSoftmaxArguments
for_chunk(const Chunk *chunk, GraftSoftmaxArguments scores, gint64 queries)
{
  const Attention *self = chunk->attention;
  gint64 first = (chunk->sample * self->heads + chunk->head) * queries + chunk->query;
  GraftSoftmaxArguments a = scores;

  a.visible = self->visible;
  if (a.visible.by_query != 0)
    a.visible.by_query += (chunk->sample * self->queries + chunk->query) *
                          graft_divide_up(self->keys, 32) * sizeof(guint32);
  if (a.visible.mask != 0)
    a.visible.mask += chunk->sample * self->keys * sizeof(gint32);
  a.denominators = self->denominators + first * sizeof(float);
  a.offsets = self->offsets + first * 2 * sizeof(float);
  a.heads = chunk->heads;
  a.chunk = chunk->queries;
  a.keys = self->keys;
  a.first_query = chunk->query;
  a.queries = queries;
  a.scale = self->scale;
  return a;
}

void
graft_chunked_attention(GraftLaunchContext *ctx, const Attention *self)
{
  Chunk chunk = before_first_chunk(ctx, self);
  GraftSoftmaxArguments scores = {.scores = scratch_scores(&chunk, GRAFT_F32)};

  scores.weights = scratch_scores(&chunk, self->y.type);
  while (next_chunk(&chunk)) {
    GraftSoftmaxArguments a = for_chunk(&chunk, scores, self->queries);

    compute_scores(&chunk, a.scores, self->in.q, self->in.k);
    launch_softmax(ctx, grid_of_warps(chunk.heads * chunk.queries), &a);
    mix_keys(&chunk, self->y, 1, a.weights, self->in.v);
  }
}

/* dk and dv are summed over the chunks in fp32, and rounded once. */
void
graft_chunked_attention_grad(GraftLaunchContext *ctx, Attention *self)
{
  GraftView dk = scratch_view(ctx, GRAFT_F32, key_rows(self), width_of(self));
  GraftView dv = scratch_view(ctx, GRAFT_F32, key_rows(self), width_of(self));
  Chunk chunk = before_first_chunk(ctx, self);
  GraftSoftmaxArguments scores = {.scores = scratch_scores(&chunk, GRAFT_F32)};

  scores.dweights = scratch_scores(&chunk, GRAFT_F32);
  scores.weights = scratch_scores(&chunk, self->y.type);
  scores.dscores = scratch_scores(&chunk, self->y.type);
  compute_offsets(ctx, self);
  while (next_chunk(&chunk)) {
    GraftSoftmaxArguments a = for_chunk(&chunk, scores, padded(self->queries));

    compute_scores(&chunk, a.scores, self->in.q, self->in.k);
    compute_scores(&chunk, a.dweights, self->in.dy, self->in.v);
    launch_softmax_grad(ctx, grid_of_warps(chunk.heads * chunk.queries), &a);
    mix_keys(&chunk, self->dq, self->scale, a.dscores, self->in.k);
    mix_queries(&chunk, dk, self->scale, a.dscores, self->in.q);
    mix_queries(&chunk, dv, 1, a.weights, self->in.dy);
  }
  copy(ctx, self->dk, dk, key_rows(self), width_of(self));
  copy(ctx, self->dv, dv, key_rows(self), width_of(self));
}
