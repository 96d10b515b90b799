/* Matmuls. */
#include "cuda/matmul.h"

gboolean
graft_cuda_start_result(const GraftLaunchContext *ctx, gint64 channels)
{
  gint64 rows = graft_elements(ctx->node->result) / channels;
  GraftView y = reshaped(ctx, output(ctx, RESULT), channels),
            addend = reshaped(ctx, input(ctx, MATMUL_ADDEND), channels);

  if (ctx->node->in[MATMUL_BIAS] == NULL &&
      (ctx->node->in[MATMUL_ADDEND] == NULL || addend.address == y.address))
    return ctx->node->in[MATMUL_ADDEND] != NULL;
  combine(ctx, (GraftCombineArguments){
                 {rows, channels, rows}, y, addend, .shift = input(ctx, MATMUL_BIAS)});
  return TRUE;
}

void
graft_cuda_matmul(GraftLaunchContext *ctx)
{
  const GraftParams *params = &ctx->node->params;
  gint64 m = params->matmul.m, n = params->matmul.n, k = params->matmul.k;
  gboolean transpose_a = params->matmul.transpose_a, transpose_b = params->matmul.transpose_b;

  multiply(
    ctx,
    (GraftGemm){
      m,
      n,
      k,
      .a = {reshaped(ctx, input(ctx, MATMUL_A), transpose_a ? m : k), .transposed = transpose_a},
      .b = {reshaped(ctx, input(ctx, MATMUL_B), transpose_b ? k : n), .transposed = transpose_b},
      .c.matrix = reshaped(ctx, output(ctx, RESULT), n),
      .scale = params->matmul.scale,
      .accumulate = graft_cuda_start_result(ctx, n),
    });
}
