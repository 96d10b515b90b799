/* Operations that are one pass over memory. */
#include "cuda/launch.h"

#include <math.h>

void
graft_cuda_add(GraftLaunchContext *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->out[0]), output(job, 0), input(job, 0),
                                       input(job, 1), .offset = 1});
}

void
graft_cuda_accumulate(GraftLaunchContext *job)
{
  gint64 count = graft_elements(job->node->in[0]);
  GraftView sum = reshaped(job, output(job, 0), count);

  combine(job, (GraftCombineArguments){
                 {1, count, 1}, sum, sum, reshaped(job, input(job, 0), count), .offset = 1});
}

/* Input @index has a row for each equal run of the result's, or one for all. */
static GraftView
shared_by_runs(const GraftLaunchContext *job, int index, GraftCombineArguments *a)
{
  const GraftTensor *vectors = job->node->in[index];

  if (vectors == NULL || graft_rows(vectors) == 1)
    return repeated(input(job, index));
  a->extent.tokens = a->extent.rows / graft_rows(vectors);
  a->seam = graft_seam_for(job->node->out[0], vectors);
  return input(job, index);
}

void
graft_cuda_modulate(GraftLaunchContext *job)
{
  GraftCombineArguments a = {extent_of(job->node->out[0]), output(job, 0), input(job, 0),
                             input(job, 1), .offset = job->node->params.offset};

  a.scale = shared_by_runs(job, 2, &a);
  a.shift = shared_by_runs(job, 3, &a);
  combine(job, a);
}

static gint64
width_of(const GraftLaunchContext *job, const GraftTensor *tensor)
{
  return graft_elements(tensor) / job->node->params.slice.rows;
}

static void
move_block(const GraftLaunchContext *job, GraftView y, GraftView x, GraftExtent extent,
           gboolean adding)
{
  combine(job, (GraftCombineArguments){extent, y, x, adding ? y : (GraftView){0}, .offset = 1});
}

/* Takes input @index from column @from on, to the result from column @to on, as far as both go,
 * with each cut into the rows that the node says. One that is absent is all zeros. */
static void
move_columns(const GraftLaunchContext *job, int index, gint64 from, gint64 to, gboolean adding)
{
  const GraftNode *node = job->node;
  GraftView x = input(job, index), y = output(job, 0);
  gint64 rows = node->params.slice.rows, channels = graft_channels(node->out[0]);
  gint64 result = width_of(job, node->out[0]),
         source = node->in[index] != NULL ? width_of(job, node->in[index]) : result,
         width = MIN(source - from, result - to);

  if ((!x.is_part && !y.is_part) ||
      (result == channels && (node->in[index] == NULL || graft_rows(node->in[index]) == rows))) {
    move_block(job, some_channels(reshaped(job, y, result), to, width),
               some_channels(reshaped(job, x, source), from, width),
               (GraftExtent){rows, width, rows}, adding);
    return;
  }
  for (gint64 row = 0; row < rows; row++) /* tokens that lie apart go a sample at a time */
    move_block(job, from_row(y, (row * result + to) / channels),
               from_row(x, (row * source + from) / channels),
               (GraftExtent){width / channels, channels, width / channels}, adding);
}

void
graft_cuda_concat(GraftLaunchContext *job)
{
  move_columns(job, 0, 0, 0, FALSE);
  move_columns(job, 1, 0, width_of(job, job->node->in[0]), FALSE);
}

void
graft_cuda_slice(GraftLaunchContext *job)
{
  move_columns(job, 0, job->node->params.slice.first, 0, FALSE);
}

void
graft_cuda_slice_grad(GraftLaunchContext *job)
{
  if (input(job, 0).address != output(job, 0).address)
    move_columns(job, 0, 0, 0, FALSE);
  move_columns(job, 1, 0, job->node->params.slice.first, TRUE);
}

void
graft_cuda_zeros(GraftLaunchContext *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->out[0]), .y = output(job, 0)});
}

void
graft_cuda_patch(GraftLaunchContext *job)
{
  gboolean backward = job->node->op == GRAFT_OP_UNPATCH;
  const GraftTensor *pixels = backward ? job->node->out[0] : job->node->in[0];
  GraftPatchArguments a = {
    .pixels = backward ? output(job, 0) : input(job, 0),
    .patches = backward ? input(job, 0) : output(job, 0),
    .count = graft_elements(pixels),
    .columns = pixels_of(pixels).columns,
    .channels = graft_channels(pixels),
    .pixels_first = job->node->params.pixels_first,
    .backward = backward,
  };
  launch_patch(job, grid_of_threads(a.count), &a);
}

void
graft_cuda_angles(GraftLaunchContext *job)
{
  const GraftTensor *y = job->node->out[0];
  GraftRotary rotary = job->node->params.rotary;

  launch_angles(job, grid_of_threads(graft_elements(y) / 2),
                &(GraftAnglesArguments){input(job, 0), output(job, 0), graft_rows(y), rotary,
                                        log(rotary.base)});
}

void
graft_cuda_rotate(GraftLaunchContext *job)
{
  const GraftNode *node = job->node;
  gint64 size = graft_channels(node->in[1]), width = node->params.rotate.halves ? size / 2 : size;
  GraftRotateArguments a = {
    .extent = {graft_elements(node->out[0]) / size, width, graft_channels(node->out[0]) / size},
    .x = some_channels(reshaped(job, input(job, 0), size), 0, width),
    .y = some_channels(reshaped(job, output(job, 0), size), 0, width),
    .angles = input(job, 1),
    .halves = node->params.rotate.halves,
    .sign = node->params.rotate.backward ? -1 : 1,
  };
  launch_rotate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate(GraftLaunchContext *job)
{
  GraftActivateArguments a = {extent_of(job->node->out[0]),
                              input(job, 0),
                              input(job, 1),
                              output(job, 0),
                              .bias = repeated(input(job, 2)),
                              .activation = job->node->params.activation};
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate_grad(GraftLaunchContext *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->out[0]),
    .x = input(job, 1),
    .factor = input(job, 2),
    .dy = input(job, 0),
    .dx = output(job, 0),
    .dfactor = output(job, 1),
    .bias = repeated(input(job, 3)),
    .activation = job->node->params.activation,
  };
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

/* The half of @view that is activated, or the other. */
static GraftView
half(const GraftLaunchContext *job, GraftView view, gboolean activated)
{
  const GraftNode *node = job->node;
  gint64 width = graft_channels(node->op == GRAFT_OP_GATE ? node->out[0] : node->in[0]);

  return some_channels(view, (node->params.gate.half == activated) * width, width);
}

void
graft_cuda_gate(GraftLaunchContext *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->out[0]),
    .x = half(job, input(job, 0), TRUE),
    .factor = half(job, input(job, 0), FALSE),
    .y = output(job, 0),
    .bias = half(job, repeated(input(job, 1)), TRUE),
    .factor_bias = half(job, repeated(input(job, 1)), FALSE),
    .activation = job->node->params.gate.activation,
  };
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_gate_grad(GraftLaunchContext *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->in[0]),
    .x = half(job, input(job, 1), TRUE),
    .factor = half(job, input(job, 1), FALSE),
    .dy = input(job, 0),
    .dx = half(job, output(job, 0), TRUE),
    .dfactor = half(job, output(job, 0), FALSE),
    .bias = half(job, repeated(input(job, 2)), TRUE),
    .factor_bias = half(job, repeated(input(job, 2)), FALSE),
    .activation = job->node->params.gate.activation,
  };
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample(GraftLaunchContext *job)
{
  const GraftNode *node = job->node;
  GraftUpsampleArguments a = {extent_of(node->out[0]), input(job, 0), output(job, 0),
                              pixels_of(node->in[0]), pixels_of(node->out[0])};
  launch_upsample(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample_grad(GraftLaunchContext *job)
{
  const GraftNode *node = job->node;
  GraftUpsampleArguments a = {extent_of(node->out[0]), output(job, 0), input(job, 0),
                              pixels_of(node->out[0]), pixels_of(node->in[0])};
  launch_upsample_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_embed(GraftLaunchContext *job)
{
  GraftEmbedArguments a = {extent_of(job->node->out[0]),
                           output(job, 0),
                           input(job, 1),
                           input(job, 2),
                           input(job, 0).address,
                           graft_rows(job->node->in[1])};
  launch_embed(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_sinusoid(GraftLaunchContext *job)
{
  const GraftTensor *y = job->node->out[0];

  launch_sinusoid(job, grid_of_threads(graft_elements(y) / 2),
                  &(GraftSinusoidArguments){output(job, 0), input(job, 0), graft_batch(y),
                                            graft_channels(y) / 2});
}

void
graft_cuda_dropout(GraftLaunchContext *job)
{
  const GraftParams *params = &job->node->params;
  GraftDropoutArguments a = {
    extent_of(job->node->out[0]), output(job, 0),        input(job, 0),        input(job, 1),
    input(job, 2).address,        params->dropout.layer, params->dropout.share};
  launch_dropout(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_transpose(GraftLaunchContext *job)
{
  GraftTransposeArguments a = {input(job, 0), output(job, 0), job->node->params.matrices,
                               graft_elements(job->node->out[0])};
  launch_transpose(job, grid_of_threads(a.count), &a);
}
