/* Matmuls in 8 bits, as graph/int8.h defines them. An operand that does not come in
 * GRAFT_INT8_ROWS is quantised into scratch. */
#include "graph/int8.h"
#include "cuda/matmul.h"

/* The codes of input @index, whose rows have so many @columns. */
static guint64
quantise(GraftLaunchContext *ctx, int index, gint64 columns, guint64 factors, int divisor)
{
  const GraftTensor *tensor = ctx->node->in[index];
  gint64 rows = graft_elements(tensor) / columns, size = rows * graft_int8_pitch(columns);

  if (tensor->type == GRAFT_INT8_ROWS)
    return ctx->call->in[index].value;

  GraftQuantiseArguments a = {reshaped(ctx, input(ctx, index), columns),
                              .codes = take_scratch(ctx, size),
                              .factors = factors,
                              .rows = rows,
                              .columns = columns,
                              .divisor = divisor,
                              .lanes = lanes_for(columns)};
  if (graft_reads_packed(ctx->node, index))
    a.packed = graft_cuda_describe_packed(tensor, a.source.address);
  launch_quantise(ctx, grid_of_threads(rows * a.lanes), &a);
  ctx->extra.other += 2 * (double) size;
  return a.codes;
}

/* Tensor cores take both operands along the sum, which now runs down the weight. Returns the
 * weight's steps. */
static guint64
transpose_weight(GraftLaunchContext *ctx, GraftMatmulArguments *matmul, gint64 rows, gint64 columns)
{
  gint64 depth = graft_int8_depth(columns), size = depth * graft_int8_depth(rows),
         ranks = (gint64) matmul->right.count * matmul->right.rows;
  GraftTransposeCodesArguments a = {matmul->b, .rows = rows, .columns = columns,
                                    .a = matmul->right};

  a.codes = take_scratch(ctx, size);
  a.steps = take_scratch(ctx, rows * sizeof(float));
  a.rotated_a = scratch_view(ctx, matmul->left.type, depth, ranks);
  launch_transpose_codes(
    ctx,
    (GraftGrid){graft_divide_up(rows, GRAFT_TRANSPOSED_ROWS) + (ranks > 0 ? 1 : 0),
                graft_divide_up(depth, GRAFT_INT8_LONGEST_SPAN), 1},
    &a);
  ctx->extra.other += 2 * (double) size;
  matmul->b = a.codes;
  matmul->b_pitch = graft_int8_depth(rows);
  matmul->span = graft_int8_span(columns);
  matmul->right = (GraftFactorStack){a.rotated_a.address, depth, ranks, .count = 1};
  return a.steps;
}

/* Wide tiles need less of the cache, and square ones make twice as many blocks. Their sums are
 * exact, so both give the same bits. */
static gboolean
takes_wide_tiles(GraftLaunchContext *ctx, const GraftMatmulArguments *a)
{
  gboolean fills_gpu = grid_of_tiles(&a->result, 256).x >= ctx->backend->info.multiprocessors;
  guint square = a->span <= 128 ? GRAFT_PATH_INT8_SQUARE : 0;

  return CHOOSE_PATH(ctx, fills_gpu ? 0 : square, GRAFT_PATH_INT8, square) !=
         GRAFT_PATH_INT8_SQUARE;
}

void
graft_cuda_int8_matmul(GraftLaunchContext *ctx)
{
  const GraftParams *params = &ctx->node->params;
  gint64 n = params->matmul.n, k = params->matmul.k, in = params->matmul.transpose_b ? k : n;
  GraftMatmulArguments a = {graft_cuda_tiled_result(ctx, n, params->matmul.scale),
                            .b = quantise(ctx, MATMUL_B, in, 0, graft_int8_span(in)),
                            .a_pitch = graft_int8_pitch(k),
                            .b_pitch = graft_int8_pitch(in),
                            .depth = graft_int8_depth(k),
                            .left = input(ctx, MATMUL_LEFT),
                            .right = graft_cuda_right_of_matmul(ctx)};

  a.a =
    quantise(ctx, MATMUL_A, k, params->matmul.transpose_b ? 0 : transpose_weight(ctx, &a, k, n), 1);

  gboolean is_wide = takes_wide_tiles(ctx, &a);
  if (ctx->gpu != NULL)
    graft_gpu_launch(ctx->gpu, ctx->stream, is_wide ? "int8_matmul_wide" : "int8_matmul_square",
                     grid_of_tiles(&a.result, is_wide ? 256 : 128), &a);
}

void
graft_cuda_dequantise(const GraftLaunchContext *ctx, GraftView to, guint64 from, gint64 rows)
{
  launch_dequantise(
    ctx, grid_of_warps(rows),
    &(GraftQuantiseArguments){to, .codes = from, .rows = rows, .columns = to.pitch});
}
