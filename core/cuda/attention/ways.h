/* The ways to compute attention, among which attention.c chooses. Each adds its own scratch to the
 * arguments. */
#pragma once

#include "cuda/attention/arguments.h"
#include "cuda/launch.h"

typedef GraftAttentionArguments Attention;

GRAFT_ATTENTION_KERNELS(GRAFT_CUDA_LAUNCHER)

/* chunks.c takes any type and head size. */
void graft_chunked_attention(GraftLaunchContext *ctx, const Attention *self);
void graft_chunked_attention_grad(GraftLaunchContext *ctx, Attention *self);

/* flash.c has three paths: flash-attention, atomic-attention, which is another backward pass for
 * it, and int8-attention. graft_flash_paths() gives those that are on and can take the operation.
 */
void graft_flash_load(GraftCudaBackend *backend);
guint graft_flash_paths(const GraftLaunchContext *ctx, const Attention *self);
void graft_flash_attention(GraftLaunchContext *ctx, Attention *self, GraftCudaPath path);
void graft_flash_attention_grad(GraftLaunchContext *ctx, Attention *self, GraftCudaPath path);

/* cudnn.c takes some of what flash.c does, in either direction. It gives FALSE, and has done
 * nothing, if the library declines what it was expected to take. */
GraftCudnn *graft_cudnn_new(GraftGpu *gpu); /* NULL if the library does not start */
void graft_cudnn_free(GraftCudnn *self);
gboolean graft_cudnn_takes(const GraftLaunchContext *ctx, const Attention *self);
gboolean graft_cudnn_attention(GraftLaunchContext *ctx, const Attention *self);

static inline gint64
padded(gint64 tokens)
{
  return graft_round_up(tokens, GRAFT_FLASH_TILE);
}

static inline gint64
all_heads(const Attention *self)
{
  return (gint64) self->batch * self->heads;
}

static inline gint64
key_rows(const Attention *self)
{
  return (gint64) self->batch * self->keys;
}

static inline gint64
width_of(const Attention *self)
{
  return (gint64) self->heads * self->head_size;
}

/* So many @blocks for each head of each sample. */
static inline GraftGrid
grid_of_heads(const Attention *self, gint64 blocks)
{
  return (GraftGrid){blocks, self->heads, self->batch};
}

static inline void
compute_offsets(GraftLaunchContext *ctx, Attention *self)
{
  self->offsets = take_scratch(ctx, all_heads(self) * padded(self->queries) * 2 * sizeof(float));
  launch_attention_offsets(ctx, grid_of_heads(self, padded(self->queries) / GRAFT_FLASH_TILE),
                           self);
}
