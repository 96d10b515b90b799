/* Operations that sum: norms and the loss. The order of each sum follows from the
 * shapes alone. */
#include "cuda/launch.h"

/* Blocks that share one sum, at most. A single block then adds up their results. */
#define MAX_PARTS 256

static GraftLayerNormArguments
describe_rows(const GraftLaunchContext *job, int x, int gain, int scale, int angles)
{
  const GraftNode *node = job->node;
  gint64 rows = graft_rows(node->result), groups = node->params.norm.groups,
         width = graft_channels(node->result) / groups;

  return (GraftLayerNormArguments){
    .extent = {rows * groups, width,
               node->in[scale] != NULL ? rows / graft_rows(node->in[scale]) : 1},
    .x = some_channels(input(job, x), 0, width),
    .gain = repeated(input(job, gain)),
    .y = some_channels(output(job, RESULT), 0, width),
    .scale = input(job, scale),
    .angles = input(job, angles),
    .epsilon = node->params.norm.epsilon,
    .offset = node->params.norm.offset,
    .uncentred = node->params.norm.uncentred,
    .groups = groups,
    .head = node->in[angles] != NULL ? graft_channels(node->in[angles]) : width,
    .seam = graft_seam_for(node->result, node->in[scale]),
  };
}

void
graft_cuda_layer_norm(GraftLaunchContext *job)
{
  GraftLayerNormArguments a =
    describe_rows(job, LAYER_NORM_X, LAYER_NORM_GAIN, LAYER_NORM_SCALE, LAYER_NORM_ANGLES);

  a.bias = repeated(input(job, LAYER_NORM_BIAS));
  a.shift = input(job, LAYER_NORM_SHIFT);
  a.addend = input(job, LAYER_NORM_ADDEND);
  launch_layer_norm(job, grid_of_warps(a.extent.rows), &a);
}

void
graft_cuda_layer_norm_grad(GraftLaunchContext *job)
{
  GraftLayerNormArguments a = describe_rows(job, LAYER_NORM_GRAD_X, LAYER_NORM_GRAD_GAIN,
                                            LAYER_NORM_GRAD_SCALE, LAYER_NORM_GRAD_ANGLES);

  a.addend = some_channels(input(job, LAYER_NORM_GRAD_ADDEND), 0, a.extent.channels);
  a.dy = some_channels(input(job, LAYER_NORM_GRAD_DY), 0, a.extent.channels);
  launch_layer_norm_grad(job, grid_of_warps(a.extent.rows), &a);
}

/* Cuts input @x into chunks of rows, and gives the grid that covers it. */
static GraftGrid
cut_columns(GraftLaunchContext *job, int x, GraftColumnArguments *a)
{
  const GraftTensor *y = job->node->result;
  gint64 batch = job->node->op == GRAFT_OP_SUM_PER_SAMPLE ? graft_rows(y) : graft_batch(y);

  a->extent = extent_of(job->node->in[x]);
  a->extent.tokens = a->extent.rows / batch;
  a->x = input(job, x);
  a->y = output(job, RESULT);
  a->chunk = graft_round_up(graft_divide_up(a->extent.tokens, MAX_PARTS), 64);
  a->chunks = graft_divide_up(a->extent.tokens, a->chunk);
  a->partials = carve(job, batch * a->chunks * a->extent.channels * 2 * sizeof(float));
  return (GraftGrid){
    a->chunks, graft_divide_up(a->extent.channels, (gint64) GRAFT_CUDA_STRIP * GRAFT_CUDA_PACK),
    batch};
}

void
graft_cuda_sum_per_sample(GraftLaunchContext *job)
{
  GraftColumnArguments a = {.factor = input(job, SUM_PER_SAMPLE_FACTOR),
                            .seam =
                              graft_seam_for(job->node->in[SUM_PER_SAMPLE_X], job->node->result)};
  GraftGrid grid = cut_columns(job, SUM_PER_SAMPLE_X, &a);

  launch_sum_columns(job, grid, &a);
  launch_finish_columns(job, (GraftGrid){grid_of_threads(a.extent.channels).x, grid.z, 1}, &a);
}

static GraftGrid
describe_groups(GraftLaunchContext *job, int x, int gain, int bias, GraftColumnArguments *a)
{
  a->gain = repeated(input(job, gain));
  a->bias = repeated(input(job, bias));
  a->groups = job->node->params.norm.groups;
  a->epsilon = job->node->params.norm.epsilon;
  a->activation = job->node->params.norm.activation;
  return cut_columns(job, x, a);
}

void
graft_cuda_group_norm(GraftLaunchContext *job)
{
  GraftColumnArguments a = {.statistics = output(job, GROUP_NORM_STATISTICS).address};
  GraftGrid grid = describe_groups(job, GROUP_NORM_X, GROUP_NORM_GAIN, GROUP_NORM_BIAS, &a);

  launch_group_norm_moments(job, grid, &a);
  launch_group_norm_statistics(job, (GraftGrid){a.groups, grid.z, 1}, &a);
  launch_group_norm(job, grid, &a);
}

void
graft_cuda_group_norm_grad(GraftLaunchContext *job)
{
  GraftColumnArguments a = {.dy = input(job, GROUP_NORM_GRAD_DY),
                            .addend = input(job, GROUP_NORM_GRAD_ADDEND),
                            .statistics = input(job, GROUP_NORM_GRAD_STATISTICS).address,
                            .slopes =
                              carve(job, graft_bytes(job->node->in[GROUP_NORM_GRAD_STATISTICS]))};
  GraftGrid grid =
    describe_groups(job, GROUP_NORM_GRAD_X, GROUP_NORM_GRAD_GAIN, GROUP_NORM_GRAD_BIAS, &a);

  launch_group_norm_grad_sums(job, grid, &a);
  launch_group_norm_grad_slopes(job, (GraftGrid){a.groups, grid.z, 1}, &a);
  launch_group_norm_grad(job, grid, &a);
}

/* Operands that the operation lacks are absent, which makes the loss a norm. */
static void
sum_squares(GraftLaunchContext *job, gint64 batch)
{
  gint64 count = graft_elements(job->node->in[LOSS_PREDICTION]) / batch;
  gint64 parts = MIN(grid_of_packs((GraftExtent){1, count, 1}).x, MAX_PARTS);
  GraftSquaresArguments a = {reshaped(job, input(job, LOSS_PREDICTION), count),
                             reshaped(job, input(job, LOSS_TARGET), count),
                             carve(job, batch * parts * sizeof(float)),
                             input(job, LOSS_WEIGHTS).address,
                             output(job, RESULT).address,
                             count,
                             parts};

  launch_sum_squares(job, (GraftGrid){parts, batch, 1}, &a);
  launch_finish_squares(job, (GraftGrid){batch, 1, 1}, &a);
}

void
graft_cuda_loss(GraftLaunchContext *job)
{
  sum_squares(job, graft_batch(job->node->in[LOSS_PREDICTION]));
}

void
graft_cuda_norm(GraftLaunchContext *job)
{
  sum_squares(job, 1);
}

void
graft_cuda_loss_grad(GraftLaunchContext *job)
{
  gint64 batch = graft_batch(job->node->result), count = graft_elements(job->node->result) / batch;
  GraftLossGradArguments a = {{batch, count, 1},
                              reshaped(job, input(job, LOSS_GRAD_PREDICTION), count),
                              reshaped(job, input(job, LOSS_GRAD_TARGET), count),
                              reshaped(job, output(job, RESULT), count),
                              input(job, LOSS_GRAD_DY).address,
                              input(job, LOSS_GRAD_WEIGHTS).address};

  launch_loss_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_inverse_norms(GraftLaunchContext *job)
{
  gint64 rows = graft_elements(job->node->result);
  GraftView views[3] = {0};

  for (int i = 0; i < 3 && job->node->in[i] != NULL; i++)
    views[i] = reshaped(job, input(job, i), graft_elements(job->node->in[i]) / rows);
  launch_inverse_lengths(job, grid_of_warps(rows),
                         &(GraftLengthsArguments){views[INVERSE_NORMS_WEIGHT],
                                                  views[INVERSE_NORMS_A], views[INVERSE_NORMS_B],
                                                  output(job, RESULT).address, rows,
                                                  job->node->params.numerator});
}
