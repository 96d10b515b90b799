/* Matmuls in 8 bits, as graph/int8.h defines them. The weight is quantised afresh each time, from
 * the form that it is kept in: the forward and the backward pass sum along different axes, so
 * keeping its codes would take two copies. */
#include "graph/int8.h"
#include "cuda/matmul.h"

/* Quantises the rows of @a's matrix, or else its columns. */
static GraftCodes
quantise(GraftLaunchContext *ctx, GraftQuantiseArguments a, gboolean by_rows)
{
  gint64 lines = by_rows ? a.rows : a.columns, groups = graft_divide_up(a.depth, GRAFT_INT8_GROUP);

  a.to.padded_lines = graft_round_up(lines, GRAFT_TILE_SIDE);
  a.to.codes = take_scratch(ctx, lines * a.depth);
  a.to.steps = take_scratch(ctx, groups * a.to.padded_lines * sizeof(float));
  if (by_rows)
    launch_quantise_rows(ctx, grid_of_warps(lines * groups), &a);
  else
    launch_quantise_columns(
      ctx, (GraftGrid){graft_divide_up(lines, GRAFT_QUANTISED_COLUMNS), groups, 1}, &a);
  return a.to;
}

void
graft_cuda_int8_matmul(GraftLaunchContext *ctx)
{
  const GraftNode *node = ctx->node;
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gint64 depth = graft_round_up(k, GRAFT_INT8_SPAN);
  gboolean by_rows = node->params.matmul.transpose_b;
  GraftQuantiseArguments x = {reshaped(ctx, input(ctx, MATMUL_A), k), .rows = m, .columns = k,
                              .depth = depth};
  GraftQuantiseArguments weight = {reshaped(ctx, input(ctx, MATMUL_B), by_rows ? k : n),
                                   .rows = by_rows ? n : k, .columns = by_rows ? k : n,
                                   .depth = depth, .is_weight = TRUE};
  GraftInt8Arguments a = {graft_cuda_tiled_result(ctx, n, node->params.matmul.scale),
                          .depth = depth};

  if (graft_reads_packed(node, MATMUL_B))
    weight.packed = graft_cuda_describe_packed(node->in[MATMUL_B], weight.source.address);
  a.weight = quantise(ctx, weight, by_rows);
  a.x = quantise(ctx, x, TRUE);
  launch_int8_matmul(ctx, grid_of_tiles(&a.result), &a);
}
