/* Attention's routines, which describe the operation and choose a way to compute it. */
#include "cuda/attention/attention.h"

#include "cuda/attention/ways.h"

#include <math.h>

guint
graft_cuda_attention_paths(const GraftGpuInfo *gpu)
{
  return GRAFT_ATTENTION_PATHS & ~(graft_cudnn_version(gpu) > 0 ? 0 : GRAFT_PATH_CUDNN_ATTENTION);
}

void
graft_cuda_attention_load(GraftCudaBackend *backend)
{
#define NAME(name, Kind) #name,
  static const char *const names[] = {GRAFT_ATTENTION_KERNELS(NAME)};

  for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
    graft_gpu_load_kernel(backend->gpu, GRAFT_MODULE_ATTENTION, names[i], GRAFT_CUDA_BLOCK, 0);
  graft_flash_load(backend);
  if (graft_cuda_allowed_paths(&backend->info) & GRAFT_PATH_CUDNN_ATTENTION &&
      graft_gpu_check(backend->gpu, NULL))
    backend->cudnn = graft_cudnn_new(backend->gpu);
}

/* cuDNN's plans own kernels, which must have finished. */
void
graft_cuda_attention_unload(GraftCudaBackend *backend)
{
  if (backend->cudnn == NULL)
    return;
  backend->parent.wait(&backend->parent, NULL);
  g_clear_pointer(&backend->cudnn, graft_cudnn_free);
}

static gint64
words(gint64 bits)
{
  return graft_divide_up(bits, 32);
}

/* The node has its ranges and its mask at these inputs. */
static void
compute_bits(const GraftLaunchContext *ctx, int ranges, int mask, gint64 keys, GraftVisibility to)
{
  const gint64 *sizes = ctx->node->in[ranges]->shape.dims; /* [batch, queries, ranges, 2] */

  launch_attention_mask(ctx, grid_of_warps(sizes[0] * words(sizes[1]) * words(keys)),
                        &(GraftMaskArguments){to.by_query, to.by_key, input(ctx, ranges).address,
                                              input(ctx, mask).address, sizes[0], sizes[1], keys,
                                              sizes[2]});
}

void
graft_cuda_mask_bits(GraftLaunchContext *ctx)
{
  compute_bits(ctx, MASK_BITS_RANGES, MASK_BITS_MASK,
               graft_tokens(ctx->node->out[MASK_BITS_BY_KEY]),
               (GraftVisibility){.by_query = output(ctx, MASK_BITS_BY_QUERY).address,
                                 .by_key = output(ctx, MASK_BITS_BY_KEY).address});
}

/* Only ranges need bits. They are made here for a graph that has not shared them. */
static GraftVisibility
find_visibility(GraftLaunchContext *ctx, gint64 batch, gint64 queries, gint64 keys)
{
  GraftAttentionInputs in = graft_attention_inputs(ctx->node);
  const GraftTensor *ranges = ctx->node->in[in.ranges];
  GraftVisibility visible = {.causal = ctx->node->params.attention.causal};

  if (ranges == NULL) {
    visible.mask = input(ctx, in.mask).address;
  } else if (ranges->producer != NULL && ranges->producer->op == GRAFT_OP_MASK_BITS) {
    visible.by_query = input(ctx, in.ranges).address;
    visible.by_key = input(ctx, in.mask).address;
  } else {
    visible.by_query = take_scratch(ctx, batch * queries * words(keys) * sizeof(guint32));
    visible.by_key = take_scratch(ctx, batch * keys * words(queries) * sizeof(guint32));
    compute_bits(ctx, in.ranges, in.mask, keys, visible);
  }
  return visible;
}

/* Its packs are whole only if those of each head are. */
static GraftView
by_head(const GraftLaunchContext *ctx, GraftView view)
{
  return some_channels(view, 0,
                       graft_channels(ctx->node->result) / ctx->node->params.attention.heads);
}

static Attention
describe(GraftLaunchContext *ctx)
{
  GraftAttentionInputs in = graft_attention_inputs(ctx->node);
  const GraftTensor *q = ctx->node->in[in.q], *k = ctx->node->in[in.k];
  gint64 heads = ctx->node->params.attention.heads, size = graft_channels(q) / heads;

  return (Attention){
    .in = {.k = input(ctx, in.k), .v = input(ctx, in.v), .q = input(ctx, in.q)},
    .visible = find_visibility(ctx, graft_batch(q), graft_tokens(q), graft_tokens(k)),
    .query_seam = q->shape.seam,
    .key_seam = k->shape.seam,
    .batch = graft_batch(q),
    .heads = heads,
    .head_size = size,
    .queries = graft_tokens(q),
    .keys = graft_tokens(k),
    .scale = 1 / sqrtf((float) size),
  };
}

/* 8 bits are never left to autotuning: their denominators are those of centred keys, so the two
 * directions must agree. Over a text's few keys, quantising would cost more than it saves. */
static GraftCudaPath
choose_path(GraftLaunchContext *ctx, const Attention *self, guint flash)
{
  if (flash & GRAFT_PATH_INT8_ATTENTION && ctx->node->result->graph->int8_attention &&
      self->keys >= self->queries / 4)
    return GRAFT_PATH_INT8_ATTENTION;
  return CHOOSE_PATH(
    ctx, flash != 0 && graft_cudnn_takes(ctx, self) ? GRAFT_PATH_CUDNN_ATTENTION : 0,
    ctx->node->op == GRAFT_OP_ATTENTION_GRAD ? flash & GRAFT_PATH_ATOMIC_ATTENTION : 0,
    flash & GRAFT_PATH_FLASH_ATTENTION);
}

/* What cuDNN declines goes to a path that was a candidate too, so the scratch suffices. */
static void
compute(GraftLaunchContext *ctx, Attention *self)
{
  guint flash = graft_flash_paths(ctx, self);
  GraftCudaPath path = choose_path(ctx, self, flash);

  if (path == GRAFT_PATH_CUDNN_ATTENTION) {
    if (graft_cudnn_attention(ctx, self))
      return;
    path = ctx->candidates & GRAFT_PATH_ATOMIC_ATTENTION ? GRAFT_PATH_ATOMIC_ATTENTION
                                                         : GRAFT_PATH_FLASH_ATTENTION;
  }
  if (ctx->node->op == GRAFT_OP_ATTENTION && path != 0)
    graft_flash_attention(ctx, self, path);
  else if (ctx->node->op == GRAFT_OP_ATTENTION)
    graft_chunked_attention(ctx, self);
  else if (path != 0)
    graft_flash_attention_grad(ctx, self, path);
  else
    graft_chunked_attention_grad(ctx, self);
}

void
graft_cuda_attention(GraftLaunchContext *ctx)
{
  Attention self = describe(ctx);

  self.y = output(ctx, ATTENTION_Y);
  self.denominators = output(ctx, ATTENTION_DENOMINATORS).address;
  compute(ctx, &self);
}

void
graft_cuda_attention_grad(GraftLaunchContext *ctx)
{
  Attention self = describe(ctx);

  self.y = by_head(ctx, input(ctx, ATTENTION_GRAD_Y));
  self.in.dy = by_head(ctx, input(ctx, ATTENTION_GRAD_DY));
  self.denominators = input(ctx, ATTENTION_GRAD_DENOMINATORS).address;
  self.dq = output(ctx, ATTENTION_GRAD_DQ);
  self.dk = output(ctx, ATTENTION_GRAD_DK);
  self.dv = output(ctx, ATTENTION_GRAD_DV);
  compute(ctx, &self);
}
