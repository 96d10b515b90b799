/* Operations that sum: norms and the loss. The order of each sum follows from the
 * shapes alone. */
#include "cuda/launch.h"

/* Blocks that share one sum, at most. A single block then adds up their results. */
#define MAX_PARTS 256

/* The gain follows input @x. */
static GraftLayerNormArguments
describe_rows(const GraftLaunchContext *job, int x, int scale, int angles)
{
  const GraftNode *node = job->node;
  gint64 rows = graft_rows(node->out[0]), groups = node->params.norm.groups,
         width = graft_channels(node->out[0]) / groups;

  return (GraftLayerNormArguments){
    .extent = {rows * groups, width,
               node->in[scale] != NULL ? rows / graft_rows(node->in[scale]) : 1},
    .x = some_channels(input(job, x), 0, width),
    .gain = repeated(input(job, x + 1)),
    .y = some_channels(output(job, 0), 0, width),
    .scale = input(job, scale),
    .angles = input(job, angles),
    .epsilon = node->params.norm.epsilon,
    .offset = node->params.norm.offset,
    .uncentred = node->params.norm.uncentred,
    .groups = groups,
    .head = node->in[angles] != NULL ? graft_channels(node->in[angles]) : width,
    .seam = graft_seam_for(node->out[0], node->in[scale]),
  };
}

void
graft_cuda_layer_norm(GraftLaunchContext *job)
{
  GraftLayerNormArguments a = describe_rows(job, 0, GRAFT_NORM_SCALE, GRAFT_NORM_ANGLES);

  a.bias = repeated(input(job, 2));
  a.shift = input(job, GRAFT_NORM_SHIFT);
  a.addend = input(job, GRAFT_NORM_ADDEND);
  launch_layer_norm(job, grid_of_warps(a.extent.rows), &a);
}

void
graft_cuda_layer_norm_grad(GraftLaunchContext *job)
{
  GraftLayerNormArguments a = describe_rows(job, 2, 4, 5);

  a.addend = some_channels(input(job, 0), 0, a.extent.channels);
  a.dy = some_channels(input(job, 1), 0, a.extent.channels);
  launch_layer_norm_grad(job, grid_of_warps(a.extent.rows), &a);
}

/* Cuts input @x into chunks of rows, and gives the grid that covers it. */
static GraftGrid
cut_columns(GraftLaunchContext *job, int x, GraftColumnArguments *a)
{
  const GraftTensor *y = job->node->out[0];
  gint64 batch = job->node->op == GRAFT_OP_SUM_PER_SAMPLE ? graft_rows(y) : graft_batch(y);

  a->extent = extent_of(job->node->in[x]);
  a->extent.tokens = a->extent.rows / batch;
  a->x = input(job, x);
  a->y = output(job, 0);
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
  GraftColumnArguments a = {.factor = input(job, 1),
                            .seam = graft_seam_for(job->node->in[0], job->node->out[0])};
  GraftGrid grid = cut_columns(job, 0, &a);

  launch_sum_columns(job, grid, &a);
  launch_finish_columns(job, (GraftGrid){grid_of_threads(a.extent.channels).x, grid.z, 1}, &a);
}

/* The gain and the bias follow input @x. */
static GraftGrid
describe_groups(GraftLaunchContext *job, int x, GraftColumnArguments *a)
{
  a->gain = repeated(input(job, x + 1));
  a->bias = repeated(input(job, x + 2));
  a->groups = job->node->params.norm.groups;
  a->epsilon = job->node->params.norm.epsilon;
  a->activation = job->node->params.norm.activation;
  return cut_columns(job, x, a);
}

void
graft_cuda_group_norm(GraftLaunchContext *job)
{
  GraftColumnArguments a = {.statistics = output(job, 1).address};
  GraftGrid grid = describe_groups(job, 0, &a);

  launch_group_norm_moments(job, grid, &a);
  launch_group_norm_statistics(job, (GraftGrid){a.groups, grid.z, 1}, &a);
  launch_group_norm(job, grid, &a);
}

void
graft_cuda_group_norm_grad(GraftLaunchContext *job)
{
  GraftColumnArguments a = {.dy = input(job, 1),
                            .addend = input(job, 0),
                            .statistics = input(job, 5).address,
                            .slopes = carve(job, graft_bytes(job->node->in[5]))};
  GraftGrid grid = describe_groups(job, 2, &a);

  launch_group_norm_grad_sums(job, grid, &a);
  launch_group_norm_grad_slopes(job, (GraftGrid){a.groups, grid.z, 1}, &a);
  launch_group_norm_grad(job, grid, &a);
}

/* Operands that the operation lacks are absent, which makes the loss a norm. */
static void
sum_squares(GraftLaunchContext *job, gint64 batch)
{
  gint64 count = graft_elements(job->node->in[0]) / batch;
  gint64 parts = MIN(grid_of_packs((GraftExtent){1, count, 1}).x, MAX_PARTS);
  GraftSquaresArguments a = {reshaped(job, input(job, 0), count),
                             reshaped(job, input(job, 1), count),
                             carve(job, batch * parts * sizeof(float)),
                             input(job, 2).address,
                             output(job, 0).address,
                             count,
                             parts};

  launch_sum_squares(job, (GraftGrid){parts, batch, 1}, &a);
  launch_finish_squares(job, (GraftGrid){batch, 1, 1}, &a);
}

void
graft_cuda_loss(GraftLaunchContext *job)
{
  sum_squares(job, graft_batch(job->node->in[0]));
}

void
graft_cuda_norm(GraftLaunchContext *job)
{
  sum_squares(job, 1);
}

void
graft_cuda_loss_grad(GraftLaunchContext *job)
{
  gint64 batch = graft_batch(job->node->out[0]), count = graft_elements(job->node->out[0]) / batch;
  GraftLossGradArguments a = {{batch, count, 1},
                              reshaped(job, input(job, 1), count),
                              reshaped(job, input(job, 2), count),
                              reshaped(job, output(job, 0), count),
                              input(job, 0).address,
                              input(job, 3).address};

  launch_loss_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_inverse_lengths(GraftLaunchContext *job)
{
  gint64 rows = graft_elements(job->node->out[0]);
  GraftView views[3] = {0};

  for (int i = 0; i < 3 && job->node->in[i] != NULL; i++)
    views[i] = reshaped(job, input(job, i), graft_elements(job->node->in[i]) / rows);
  launch_inverse_lengths(job, grid_of_warps(rows),
                         &(GraftLengthsArguments){views[0], views[1], views[2],
                                                  output(job, 0).address, rows,
                                                  job->node->params.numerator});
}
