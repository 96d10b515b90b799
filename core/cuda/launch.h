/* Between the back end and the routines that turn one operation into launches and matmuls.
 *
 * A routine is first run without a GPU, which does nothing but add up the scratch that it takes.
 * So the size of its scratch and the use of it cannot disagree. */
#pragma once

#include "cuda/cuda.h"
#include "cuda/gpu.h"
#include "graph/operands.h"

typedef struct {
  GraftGpu *gpu; /* NULL when measuring */
  const GraftCudaBackend *backend;
  GraftCudaSettings settings;
  const GraftCall *call;
  const GraftNode *node;
  gsize scratch_used;
  GraftExtraPasses extra;
  GraftStream stream;  /* of its kernels; matmuls are always on the compute stream */
  guint candidates;    /* what CHOOSE_PATH() was offered, */
  GraftCudaPath usual; /* and the first of those */
} GraftLaunchContext;

typedef void GraftCudaRoutine(GraftLaunchContext *ctx);

#define GRAFT_CUDA_ROUTINE(id, kernel, ...) GraftCudaRoutine graft_cuda_##kernel;
GRAFT_OPS(GRAFT_CUDA_ROUTINE)
GRAFT_OPTIMIZERS(GRAFT_CUDA_ROUTINE)
GRAFT_OPTIONAL_OPS(GRAFT_CUDA_ROUTINE)

/* One of the paths listed, of which the first that is on is the usual one. An entry may be 0, and
 * the result is 0 if none is on. A routine asks once at most. It is measured on each path, and
 * gets the most scratch that any needs, so a plan holds whichever autotuning prefers. */
#define CHOOSE_PATH(ctx, ...)                         \
  graft_cuda_choose_path(ctx, (guint[]){__VA_ARGS__}, \
                         sizeof((guint[]){__VA_ARGS__}) / sizeof(guint))

GraftCudaPath graft_cuda_choose_path(GraftLaunchContext *ctx, const guint *paths, int count);

static inline guint64
take_scratch(GraftLaunchContext *ctx, gsize size)
{
  ctx->scratch_used += graft_align(size);
  return ctx->call->scratch.value + ctx->scratch_used - graft_align(size);
}

/* Whole rows, side by side. */
static inline GraftView
view_of(const GraftLaunchContext *ctx, guint64 address, GraftDataType type, gint64 channels)
{
  return (GraftView){address, channels, type,
                     ctx->settings.paths & GRAFT_PATH_WIDE_ACCESS &&
                       channels % GRAFT_CUDA_PACK == 0 && address % 16 == 0,
                     FALSE};
}

static inline GraftView
scratch_view(GraftLaunchContext *ctx, GraftDataType type, gint64 rows, gint64 channels)
{
  return view_of(ctx, take_scratch(ctx, rows * channels * graft_type_size(type)), type, channels);
}

static inline GraftView
view_tensor(const GraftLaunchContext *ctx, const GraftTensor *tensor, GraftDeviceAddress address)
{
  if (tensor == NULL)
    return (GraftView){0};

  GraftView view = view_of(ctx, address.value, graft_working_type(tensor), graft_channels(tensor));
  view.pitch = graft_pitch(tensor);
  view.is_part = view.pitch != graft_channels(tensor);
  return view;
}

static inline GraftView
input(const GraftLaunchContext *ctx, int index)
{
  return view_tensor(ctx, ctx->node->in[index], ctx->call->in[index]);
}

static inline GraftView
output(const GraftLaunchContext *ctx, int index)
{
  return view_tensor(ctx, ctx->node->out[index], ctx->call->out[index]);
}

/* An operation is given a part only where @channels are its own: see graft_node_takes_pitch(). */
static inline GraftView
reshaped(const GraftLaunchContext *ctx, GraftView view, gint64 channels)
{
  return view.is_part ? view : view_of(ctx, view.address, view.type, channels);
}

/* One vector, seen in every row. */
static inline GraftView
repeated(GraftView view)
{
  view.pitch = 0;
  return view;
}

static inline GraftView
from_row(GraftView view, gint64 row)
{
  view.address += view.address != 0 ? row * view.pitch * graft_type_size(view.type) : 0;
  return view;
}

static inline GraftView
some_channels(GraftView view, gint64 first, gint64 count)
{
  view.address += view.address != 0 ? first * graft_type_size(view.type) : 0;
  view.packed &= first % GRAFT_CUDA_PACK == 0 && count % GRAFT_CUDA_PACK == 0;
  return view;
}

static inline GraftExtent
extent_of(const GraftTensor *tensor)
{
  return (GraftExtent){graft_rows(tensor), graft_channels(tensor), graft_tokens(tensor)};
}

static inline GraftPixels
pixels_of(const GraftTensor *image)
{
  return (GraftPixels){image->shape.dims[1], image->shape.dims[2]};
}

static inline GraftGrid
grid_of_threads(gint64 threads)
{
  return (GraftGrid){graft_divide_up(threads, GRAFT_CUDA_BLOCK), 1, 1};
}

static inline GraftGrid
grid_of_packs(GraftExtent extent)
{
  return grid_of_threads(extent.rows * graft_divide_up(extent.channels, GRAFT_CUDA_PACK));
}

static inline GraftGrid
grid_of_warps(gint64 warps)
{
  return grid_of_threads(32 * warps);
}

/* The threads that share a row of so many @channels: see Team in kernels/pack.cuh. With many rows
 * on their way at once, a warp would not find a long one in the cache again. */
static inline int
lanes_for(gint64 channels)
{
  return channels >= (gint64) GRAFT_CUDA_BLOCK * GRAFT_CUDA_PACK ? GRAFT_CUDA_BLOCK : 32;
}

#define GRAFT_CUDA_LAUNCHER(name, Kind)                                           \
  static inline void launch_##name(const GraftLaunchContext *ctx, GraftGrid grid, \
                                   const Graft##Kind##Arguments *arguments)       \
  {                                                                               \
    if (ctx->gpu != NULL)                                                         \
      graft_gpu_launch(ctx->gpu, ctx->stream, #name, grid, arguments);            \
  }

GRAFT_CUDA_KERNELS(GRAFT_CUDA_LAUNCHER)

static inline void
multiply(const GraftLaunchContext *ctx, GraftGemm matmul)
{
  if (ctx->gpu != NULL)
    graft_gpu_matmul(ctx->gpu, &matmul);
}

/* For a kernel that has a name for each 16-bit @type. */
static inline void
launch_typed(const GraftLaunchContext *ctx, const char *stem, GraftDataType type, GraftGrid grid,
             const void *arguments)
{
  char name[40];

  if (ctx->gpu == NULL)
    return;
  g_snprintf(name, sizeof name, "%s_%s", stem, graft_type_name(type));
  graft_gpu_launch(ctx->gpu, ctx->stream, name, grid, arguments);
}

static inline void
combine(const GraftLaunchContext *ctx, GraftCombineArguments arguments)
{
  launch_combine(ctx, grid_of_packs(arguments.extent), &arguments);
}

/* The types may differ. */
static inline void
copy(const GraftLaunchContext *ctx, GraftView to, GraftView from, gint64 rows, gint64 channels)
{
  combine(ctx, (GraftCombineArguments){{rows, channels, rows}, .y = to, .addend = from});
}
