/* Attention: by the flash kernels where they suit the type and the head size, and otherwise as
 * cuBLAS matmuls around a softmax, for a chunk of the scores at a time. */
#include "cuda/attention/attention.h"

#include "cuda/attention/arguments.h"
#include "cuda/launch.h"

#include <math.h>

GRAFT_ATTENTION_KERNELS(GRAFT_CUDA_LAUNCHER)

guint
graft_cuda_attention_paths(const GraftGpuInfo *gpu)
{
  return GRAFT_PATH_FLASH_ATTENTION;
}

void
graft_cuda_attention_load(GraftCudaBackend *backend)
{
#define NAME(name, Kind) #name,
#define FLASH_NAMES(size) #size "_forward", #size "_queries", #size "_keys",
  static const char *const plain[] = {GRAFT_ATTENTION_KERNELS(NAME)};
  static const char *const flash[] = {GRAFT_FLASH_SIZES(FLASH_NAMES)};

  for (gsize i = 0; i < G_N_ELEMENTS(plain); i++)
    graft_gpu_load_kernel(backend->gpu, GRAFT_MODULE_ATTENTION, plain[i], GRAFT_CUDA_BLOCK, 0);
  for (gsize i = 0; i < G_N_ELEMENTS(flash); i++) {
    for (int bf16 = 0; bf16 <= graft_gpu_has_bf16(&backend->info); bf16++) {
      g_autofree char *name = g_strconcat(bf16 ? "flash_bf16_" : "flash_fp16_", flash[i], NULL);
      graft_gpu_load_kernel(backend->gpu, GRAFT_MODULE_ATTENTION, name, GRAFT_FLASH_BLOCK, 0);
    }
  }
}

void
graft_cuda_attention_unload(GraftCudaBackend *backend)
{
}

void
graft_cuda_mask_bits(GraftLaunchContext *ctx)
{
}

typedef struct {
  GraftLaunchContext *ctx;
  GraftView q, k, v;
  gint64 batch, heads, size, queries, keys;
  gint64 padded_queries;
  GraftSeam query_seam, key_seam;
  float scale;
} Attention;

static Attention
describe(GraftLaunchContext *ctx)
{
  GraftAttentionInputs in = graft_attention_inputs(ctx->node);
  const GraftTensor *q = ctx->node->in[in.q];
  gint64 heads = ctx->node->params.attention.heads, size = graft_channels(q) / heads;

  return (Attention){
    .ctx = ctx,
    .q = input(ctx, in.q),
    .k = input(ctx, in.k),
    .v = input(ctx, in.v),
    .batch = graft_batch(q),
    .heads = heads,
    .size = size,
    .queries = graft_tokens(q),
    .keys = graft_tokens(ctx->node->in[in.k]),
    .padded_queries = graft_round_up(graft_tokens(q), GRAFT_FLASH_TILE),
    .query_seam = q->shape.seam,
    .key_seam = ctx->node->in[in.k]->shape.seam,
    .scale = 1 / sqrtf((float) size),
  };
}

static gint64
words(gint64 bits)
{
  return graft_divide_up(bits, 32);
}

/* Where the bits are that say what each query sees; 0 if all see everything. */
static guint64
compute_mask(const Attention *self, gboolean by_key)
{
  GraftLaunchContext *ctx = self->ctx;
  GraftAttentionInputs in = graft_attention_inputs(ctx->node);
  const GraftTensor *ranges = ctx->node->in[in.ranges];
  gint64 each = by_key ? self->keys * words(self->queries) : self->queries * words(self->keys);

  if (!ctx->node->params.attention.causal && ranges == NULL && ctx->node->in[in.mask] == NULL)
    return 0;

  GraftMaskArguments a = {
    .bits = take_scratch(ctx, self->batch * each * sizeof(guint32)),
    .ranges = input(ctx, in.ranges).address,
    .mask = input(ctx, in.mask).address,
    .batch = self->batch,
    .queries = self->queries,
    .keys = self->keys,
    .n_ranges = ranges != NULL ? ranges->shape.dims[2] : 0,
    .causal = ctx->node->params.attention.causal,
    .by_key = by_key,
  };
  launch_attention_mask(ctx, grid_of_warps(self->batch * words(self->queries) * words(self->keys)),
                        &a);
  return a.bits;
}

static guint64
compute_offsets(const Attention *self)
{
  GraftLaunchContext *ctx = self->ctx;
  gint64 count = self->batch * self->heads * self->padded_queries;
  GraftOffsetArguments a = {
    .y = some_channels(input(ctx, ATTENTION_GRAD_Y), 0, self->size),
    .dy = some_channels(input(ctx, ATTENTION_GRAD_DY), 0, self->size),
    .denominators = input(ctx, ATTENTION_GRAD_DENOMINATORS).address,
    .offsets = take_scratch(ctx, count * 2 * sizeof(float)),
    .batch = self->batch,
    .heads = self->heads,
    .head_size = self->size,
    .queries = self->queries,
    .padded_queries = self->padded_queries,
    .seam = self->query_seam,
  };

  launch_attention_offsets(ctx, grid_of_threads(8 * count), &a);
  return a.offsets;
}

/* The size of the flash kernels that take these heads, or 0. */
static int
flash_size(const Attention *self)
{
#define SIZE(size) size,
  static const int sizes[] = {GRAFT_FLASH_SIZES(SIZE)};

  if (!(self->ctx->settings.paths & GRAFT_PATH_FLASH_ATTENTION) || self->q.type == GRAFT_F32 ||
      self->size % GRAFT_CUDA_PACK != 0)
    return 0;
  for (gsize i = 0; i < G_N_ELEMENTS(sizes); i++)
    if (self->size <= sizes[i])
      return sizes[i];
  return 0;
}

/* Fills in what all passes share. @kept counts the tokens that this one divides among its
 * blocks. */
static void
launch_flash(const Attention *self, const char *pass, gint64 kept, GraftFlashArguments a)
{
  char name[32];

  if (self->ctx->gpu == NULL)
    return;
  a.q = self->q;
  a.k = self->k;
  a.v = self->v;
  a.heads = self->heads;
  a.head_size = self->size;
  a.queries = self->queries;
  a.keys = self->keys;
  a.scale = self->scale;
  a.query_seam = self->query_seam;
  a.key_seam = self->key_seam;
  g_snprintf(name, sizeof name, "flash_%s_%d_%s", graft_type_name(self->q.type), flash_size(self),
             pass);
  graft_gpu_launch(self->ctx->gpu, self->ctx->stream, name,
                   (GraftGrid){graft_divide_up(kept, GRAFT_FLASH_ROWS), self->heads, self->batch},
                   &a);
}

/* Some heads and queries of one sample, against all its keys. It ends at the queries' seam, and
 * each side of the keys' seam takes a matmul of its own. */
typedef struct {
  const Attention *attention;
  gint64 most_heads, most_queries, pitch; /* of the scores */
  gint64 sample, head, query;
  gint64 heads, queries;
} Chunk;

static Chunk
before_first_chunk(const Attention *self)
{
  gint64 pitch = graft_round_up(self->keys, GRAFT_CUDA_PACK);
  gint64 rows = graft_divide_up(self->ctx->settings.chunk, pitch);

  return (Chunk){self, CLAMP(rows / self->queries, 1, self->heads),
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
  return chunk->sample < self->batch && self->ctx->gpu != NULL;
}

static GraftView
scratch_scores(const Chunk *chunk, GraftDataType type)
{
  return scratch_view(chunk->attention->ctx, type, chunk->most_heads * chunk->most_queries,
                      chunk->pitch);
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
  gint64 size = chunk->attention->size;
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
    multiply(self->ctx,
             (GraftGemm){chunk->queries, side.count, self->size, at_queries(chunk, by_query),
                         at_keys(chunk, by_key, side, TRUE), as_scores(chunk, scores, side, FALSE),
                         1, .count = chunk->heads});
}

/* by_query [queries, size] = scale · weights [queries, keys] · by_key */
static void
mix_keys(const Chunk *chunk, GraftView by_query, float scale, GraftView weights, GraftView by_key)
{
  const Attention *self = chunk->attention;

  FOR_SIDES (side, self)
    multiply(self->ctx,
             (GraftGemm){chunk->queries, self->size, side.count,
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
    multiply(self->ctx,
             (GraftGemm){side.count, self->size, chunk->queries,
                         as_scores(chunk, weights, side, TRUE), at_queries(chunk, by_query),
                         at_keys(chunk, by_key, side, FALSE), scale, chunk->query > 0,
                         chunk->heads});
}

/* Moves @all, which is about all samples, to the chunk. */
static GraftSoftmaxArguments
for_chunk(const Chunk *chunk, GraftSoftmaxArguments all)
{
  const Attention *self = chunk->attention;
  gint64 first = (chunk->sample * self->heads + chunk->head) * all.queries + chunk->query;

  if (all.bits != 0)
    all.bits +=
      (chunk->sample * self->queries + chunk->query) * words(self->keys) * sizeof(guint32);
  all.denominators += first * sizeof(float);
  all.offsets += first * 2 * sizeof(float);
  all.heads = chunk->heads;
  all.chunk = chunk->queries;
  all.keys = self->keys;
  all.scale = self->scale;
  return all;
}

void
graft_cuda_attention(GraftLaunchContext *ctx)
{
  Attention self = describe(ctx);
  GraftView y = output(ctx, ATTENTION_Y);
  guint64 bits = compute_mask(&self, FALSE),
          denominators = output(ctx, ATTENTION_DENOMINATORS).address;

  if (flash_size(&self) > 0) {
    launch_flash(&self, "forward", self.queries,
                 (GraftFlashArguments){.y = y, .bits = bits, .denominators = denominators});
    return;
  }

  Chunk chunk = before_first_chunk(&self);
  GraftSoftmaxArguments all = {.bits = bits, .denominators = denominators, .queries = self.queries};

  all.scores = scratch_scores(&chunk, GRAFT_F32);
  all.weights = scratch_scores(&chunk, y.type);
  while (next_chunk(&chunk)) {
    GraftSoftmaxArguments a = for_chunk(&chunk, all);

    compute_scores(&chunk, a.scores, self.q, self.k);
    launch_softmax(ctx, grid_of_warps(chunk.heads * chunk.queries), &a);
    mix_keys(&chunk, y, 1, a.weights, self.v);
  }
}

/* dk and dv are summed over the chunks in fp32, and rounded once. */
static void
derive_in_chunks(const Attention *self, GraftSoftmaxArguments all)
{
  GraftLaunchContext *ctx = self->ctx;
  gint64 rows = self->batch * self->keys, channels = self->heads * self->size;
  GraftView dy = input(ctx, ATTENTION_GRAD_DY), dk = scratch_view(ctx, GRAFT_F32, rows, channels);
  GraftView dv = scratch_view(ctx, GRAFT_F32, rows, channels);
  Chunk chunk = before_first_chunk(self);

  all.scores = scratch_scores(&chunk, GRAFT_F32);
  all.dweights = scratch_scores(&chunk, GRAFT_F32);
  all.weights = scratch_scores(&chunk, dy.type);
  all.dscores = scratch_scores(&chunk, dy.type);
  while (next_chunk(&chunk)) {
    GraftSoftmaxArguments a = for_chunk(&chunk, all);

    compute_scores(&chunk, a.scores, self->q, self->k);
    compute_scores(&chunk, a.dweights, dy, self->v);
    launch_softmax_grad(ctx, grid_of_warps(chunk.heads * chunk.queries), &a);
    mix_keys(&chunk, output(ctx, ATTENTION_GRAD_DQ), self->scale, a.dscores, self->k);
    mix_queries(&chunk, dk, self->scale, a.dscores, self->q);
    mix_queries(&chunk, dv, 1, a.weights, dy);
  }
  copy(ctx, output(ctx, ATTENTION_GRAD_DK), dk, rows, channels);
  copy(ctx, output(ctx, ATTENTION_GRAD_DV), dv, rows, channels);
}

void
graft_cuda_attention_grad(GraftLaunchContext *ctx)
{
  Attention self = describe(ctx);
  guint64 offsets = compute_offsets(&self), bits = compute_mask(&self, FALSE);
  GraftFlashArguments a = {.dy = input(ctx, ATTENTION_GRAD_DY),
                           .dq = output(ctx, ATTENTION_GRAD_DQ),
                           .dk = output(ctx, ATTENTION_GRAD_DK),
                           .dv = output(ctx, ATTENTION_GRAD_DV),
                           .bits = bits,
                           .offsets = offsets};

  if (flash_size(&self) == 0) {
    derive_in_chunks(&self, (GraftSoftmaxArguments){
                              .bits = bits, .offsets = offsets, .queries = self.padded_queries});
    return;
  }
  launch_flash(&self, "queries", self.queries, a);
  a.bits = compute_mask(&self, TRUE);
  launch_flash(&self, "keys", self.keys, a);
}
