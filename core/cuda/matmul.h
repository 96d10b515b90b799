/* What the routines of matmuls and convolutions share. */
#pragma once

#include "cuda/launch.h"
#include "cuda/tile-arguments.h"

GRAFT_TILE_KERNELS(GRAFT_CUDA_LAUNCHER)

/* Starts the result, @channels wide, as addend + bias. Returns whether there is either. */
gboolean graft_cuda_start_result(GraftLaunchContext *ctx, gint64 channels);

/* The kernels of the paths that @backend has for matmuls and LoRAs. */
void graft_cuda_matmul_load(GraftCudaBackend *backend);

/* int8.c */
GraftCudaRoutine graft_cuda_int8_matmul;
void graft_cuda_dequantise(const GraftLaunchContext *ctx, GraftView to, guint64 from, gint64 rows);

/* The LoRA's matrices that @tensor stands for. */
static inline GraftFactorStack
graft_cuda_factor_stack(const GraftTensor *tensor, guint64 address, GraftLoraStack stack)
{
  if (tensor == NULL)
    return (GraftFactorStack){0};

  gint64 rows = tensor->shape.dims[0];
  return (GraftFactorStack){address, rows / stack.count, graft_elements(tensor) / rows, stack.count,
                            stack.stride};
}

static inline GraftFactorStack
graft_cuda_right_of_matmul(const GraftLaunchContext *ctx)
{
  return graft_cuda_factor_stack(ctx->node->in[MATMUL_RIGHT], ctx->call->in[MATMUL_RIGHT].value,
                                 ctx->node->params.matmul.stack);
}

/* The same result, for a kernel of kernels/tiles.cuh. */
static inline GraftTiledResult
graft_cuda_tiled_result(const GraftLaunchContext *ctx, gint64 channels, float scale)
{
  return (GraftTiledResult){reshaped(ctx, output(ctx, RESULT), channels),
                            reshaped(ctx, input(ctx, MATMUL_ADDEND), channels),
                            input(ctx, MATMUL_BIAS),
                            graft_elements(ctx->node->result) / channels,
                            channels,
                            scale};
}

static inline GraftGrid
grid_of_tiles(const GraftTiledResult *result, int width)
{
  return (GraftGrid){
    graft_divide_up(result->rows, GRAFT_TILE_SIDE) * graft_divide_up(result->columns, width), 1, 1};
}

/* What it takes to decode a quantised @weight that lies at @address. */
static inline GraftUnpackArguments
graft_cuda_describe_packed(const GraftTensor *weight, guint64 address)
{
  return (GraftUnpackArguments){.from = address,
                                .type = weight->type,
                                .block_shift = g_bit_nth_lsf(graft_type_block(weight->type), -1),
                                .block_bytes = graft_type_size(weight->type),
                                .scale = weight->scale};
}
