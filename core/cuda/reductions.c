/* Operations that sum: norms and the loss. The order of each sum follows from the shapes alone. */
#include "cuda/launch.h"

/* Blocks that share one sum, at most. A single block then adds up their results. */
#define MAX_PARTS 256

/* The fewest lanes that hold a row in their registers. Eight read a whole line of the cache, and
 * the rotation of int8 codes takes a warp. */
static int
lanes_to_hold(gint64 width, gboolean has_codes)
{
  int lanes = has_codes ? 32 : 8;

  while (lanes < GRAFT_CUDA_BLOCK && (gint64) lanes * GRAFT_NORM_PACKS * GRAFT_CUDA_PACK < width)
    lanes *= 2;
  return lanes;
}

static gboolean
is_packed_as(GraftView view, GraftDataType type)
{
  return view.address == 0 || (view.packed && view.type == type);
}

static void
launch_norm(const GraftLaunchContext *ctx, const char *kernel, const GraftLayerNormArguments *a)
{
  GraftGrid grid = grid_of_threads(a->extent.rows * a->lanes);
  GraftDataType type = a->x.type;

  if (type != GRAFT_F32 &&
      a->extent.channels <= (gint64) a->lanes * GRAFT_NORM_PACKS * GRAFT_CUDA_PACK &&
      is_packed_as(a->x, type) && is_packed_as(a->y, type) && is_packed_as(a->dy, type) &&
      is_packed_as(a->addend, type) && is_packed_as(a->scale, type) &&
      is_packed_as(a->shift, type) && is_packed_as(a->gain, GRAFT_F32) &&
      is_packed_as(a->bias, GRAFT_F32) && is_packed_as(a->angles, GRAFT_F32))
    launch_typed(ctx, kernel, type, grid, a);
  else if (ctx->gpu != NULL)
    graft_gpu_launch(ctx->gpu, ctx->stream, kernel, grid, a);
}

static GraftLayerNormArguments
describe_rows(const GraftLaunchContext *ctx, int x, int gain, int scale, int angles)
{
  const GraftNode *node = ctx->node;
  gint64 rows = graft_rows(node->result), groups = node->params.norm.groups,
         width = graft_channels(node->result) / groups;

  return (GraftLayerNormArguments){
    .extent = {rows * groups, width,
               node->in[scale] != NULL ? rows / graft_rows(node->in[scale]) : 1},
    .x = some_channels(input(ctx, x), 0, width),
    .gain = repeated(input(ctx, gain)),
    .y = some_channels(output(ctx, RESULT), 0, width),
    .scale = input(ctx, scale),
    .angles = input(ctx, angles),
    .epsilon = node->params.norm.epsilon,
    .offset = node->params.norm.offset,
    .uncentred = node->params.norm.uncentred,
    .groups = groups,
    .head = node->in[angles] != NULL ? graft_channels(node->in[angles]) : width,
    .lanes = lanes_to_hold(width, node->out[CODES] != NULL),
    .seam = graft_seam_for(node->result, node->in[scale]),
    .codes = output(ctx, CODES).address,
  };
}

void
graft_cuda_layer_norm(GraftLaunchContext *ctx)
{
  GraftLayerNormArguments a =
    describe_rows(ctx, LAYER_NORM_X, LAYER_NORM_GAIN, LAYER_NORM_SCALE, LAYER_NORM_ANGLES);

  a.bias = repeated(input(ctx, LAYER_NORM_BIAS));
  a.shift = input(ctx, LAYER_NORM_SHIFT);
  a.addend = input(ctx, LAYER_NORM_ADDEND);
  launch_norm(ctx, "layer_norm", &a);
}

void
graft_cuda_layer_norm_grad(GraftLaunchContext *ctx)
{
  GraftLayerNormArguments a = describe_rows(ctx, LAYER_NORM_GRAD_X, LAYER_NORM_GRAD_GAIN,
                                            LAYER_NORM_GRAD_SCALE, LAYER_NORM_GRAD_ANGLES);

  a.addend = some_channels(input(ctx, LAYER_NORM_GRAD_ADDEND), 0, a.extent.channels);
  a.dy = some_channels(input(ctx, LAYER_NORM_GRAD_DY), 0, a.extent.channels);
  launch_norm(ctx, "layer_norm_grad", &a);
}

/* Cuts input @x into chunks of rows, and gives the grid that covers it. */
static GraftGrid
cut_columns(GraftLaunchContext *ctx, int x, GraftColumnArguments *a)
{
  const GraftTensor *y = ctx->node->result;
  gint64 batch = ctx->node->op == GRAFT_OP_SUM_PER_SAMPLE ? graft_rows(y) : graft_batch(y);

  a->extent = extent_of(ctx->node->in[x]);
  a->extent.tokens = a->extent.rows / batch;
  a->x = input(ctx, x);
  a->y = output(ctx, RESULT);
  a->chunk = graft_round_up(graft_divide_up(a->extent.tokens, MAX_PARTS), 64);
  a->chunks = graft_divide_up(a->extent.tokens, a->chunk);
  a->partials = take_scratch(ctx, batch * a->chunks * a->extent.channels * 2 * sizeof(float));
  return (GraftGrid){
    a->chunks, graft_divide_up(a->extent.channels, (gint64) GRAFT_CUDA_STRIP * GRAFT_CUDA_PACK),
    batch};
}

void
graft_cuda_sum_per_sample(GraftLaunchContext *ctx)
{
  GraftColumnArguments a = {.factor = input(ctx, SUM_PER_SAMPLE_FACTOR),
                            .seam =
                              graft_seam_for(ctx->node->in[SUM_PER_SAMPLE_X], ctx->node->result)};
  GraftGrid grid = cut_columns(ctx, SUM_PER_SAMPLE_X, &a);

  launch_sum_columns(ctx, grid, &a);
  launch_finish_columns(ctx, (GraftGrid){grid_of_threads(a.extent.channels).x, grid.z, 1}, &a);
}

static GraftGrid
describe_groups(GraftLaunchContext *ctx, int x, int gain, int bias, GraftColumnArguments *a)
{
  a->gain = repeated(input(ctx, gain));
  a->bias = repeated(input(ctx, bias));
  a->groups = ctx->node->params.norm.groups;
  a->epsilon = ctx->node->params.norm.epsilon;
  a->activation = ctx->node->params.norm.activation;
  return cut_columns(ctx, x, a);
}

void
graft_cuda_group_norm(GraftLaunchContext *ctx)
{
  GraftColumnArguments a = {.statistics = output(ctx, GROUP_NORM_STATISTICS).address};
  GraftGrid grid = describe_groups(ctx, GROUP_NORM_X, GROUP_NORM_GAIN, GROUP_NORM_BIAS, &a);

  launch_group_norm_moments(ctx, grid, &a);
  launch_group_norm_statistics(ctx, (GraftGrid){a.groups, grid.z, 1}, &a);
  launch_group_norm(ctx, grid, &a);
}

void
graft_cuda_group_norm_grad(GraftLaunchContext *ctx)
{
  GraftColumnArguments a = {
    .dy = input(ctx, GROUP_NORM_GRAD_DY),
    .addend = input(ctx, GROUP_NORM_GRAD_ADDEND),
    .statistics = input(ctx, GROUP_NORM_GRAD_STATISTICS).address,
    .slopes = take_scratch(ctx, graft_bytes(ctx->node->in[GROUP_NORM_GRAD_STATISTICS]))};
  GraftGrid grid =
    describe_groups(ctx, GROUP_NORM_GRAD_X, GROUP_NORM_GRAD_GAIN, GROUP_NORM_GRAD_BIAS, &a);

  launch_group_norm_grad_sums(ctx, grid, &a);
  launch_group_norm_grad_slopes(ctx, (GraftGrid){a.groups, grid.z, 1}, &a);
  launch_group_norm_grad(ctx, grid, &a);
}

/* Operands that the operation lacks are absent, which makes the loss a norm. */
static void
sum_squares(GraftLaunchContext *ctx, gint64 batch)
{
  gint64 count = graft_elements(ctx->node->in[LOSS_PREDICTION]) / batch;
  gint64 parts = MIN(grid_of_packs((GraftExtent){1, count, 1}).x, MAX_PARTS);
  GraftSquaresArguments a = {reshaped(ctx, input(ctx, LOSS_PREDICTION), count),
                             reshaped(ctx, input(ctx, LOSS_TARGET), count),
                             take_scratch(ctx, batch * parts * sizeof(float)),
                             input(ctx, LOSS_WEIGHTS).address,
                             output(ctx, RESULT).address,
                             count,
                             parts};

  launch_sum_squares(ctx, (GraftGrid){parts, batch, 1}, &a);
  launch_finish_squares(ctx, (GraftGrid){batch, 1, 1}, &a);
}

void
graft_cuda_loss(GraftLaunchContext *ctx)
{
  sum_squares(ctx, graft_batch(ctx->node->in[LOSS_PREDICTION]));
}

void
graft_cuda_norm(GraftLaunchContext *ctx)
{
  sum_squares(ctx, 1);
}

void
graft_cuda_loss_grad(GraftLaunchContext *ctx)
{
  gint64 batch = graft_batch(ctx->node->result), count = graft_elements(ctx->node->result) / batch;
  GraftLossGradArguments a = {{batch, count, 1},
                              reshaped(ctx, input(ctx, LOSS_GRAD_PREDICTION), count),
                              reshaped(ctx, input(ctx, LOSS_GRAD_TARGET), count),
                              reshaped(ctx, output(ctx, RESULT), count),
                              input(ctx, LOSS_GRAD_DY).address,
                              input(ctx, LOSS_GRAD_WEIGHTS).address};

  launch_loss_grad(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_inverse_norms(GraftLaunchContext *ctx)
{
  gint64 rows = graft_elements(ctx->node->result);
  GraftView views[3] = {0};

  for (int i = 0; i < 3 && ctx->node->in[i] != NULL; i++)
    views[i] = reshaped(ctx, input(ctx, i), graft_elements(ctx->node->in[i]) / rows);
  launch_inverse_norms(ctx, grid_of_warps(rows),
                       &(GraftInverseNormsArguments){views[INVERSE_NORMS_WEIGHT],
                                                     views[INVERSE_NORMS_A], views[INVERSE_NORMS_B],
                                                     output(ctx, RESULT).address, rows,
                                                     ctx->node->params.numerator});
}
