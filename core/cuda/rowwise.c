/* Operations that are one pass over memory. */
#include "cuda/launch.h"

#include <math.h>

void
graft_cuda_add(GraftLaunchContext *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->result), output(job, RESULT),
                                       input(job, ADD_A), input(job, ADD_B), .offset = 1});
}

void
graft_cuda_accumulate(GraftLaunchContext *job)
{
  gint64 count = graft_elements(job->node->in[ACCUMULATE_X]);
  GraftView sum = reshaped(job, output(job, RESULT), count);

  combine(job,
          (GraftCombineArguments){
            {1, count, 1}, sum, sum, reshaped(job, input(job, ACCUMULATE_X), count), .offset = 1});
}

/* Input @index has a row for each equal run of the result's, or one for all. */
static GraftView
shared_by_runs(const GraftLaunchContext *job, int index, GraftCombineArguments *a)
{
  const GraftTensor *vectors = job->node->in[index];

  if (vectors == NULL || graft_rows(vectors) == 1)
    return repeated(input(job, index));
  a->extent.tokens = a->extent.rows / graft_rows(vectors);
  a->seam = graft_seam_for(job->node->result, vectors);
  return input(job, index);
}

void
graft_cuda_modulate(GraftLaunchContext *job)
{
  GraftCombineArguments a = {extent_of(job->node->result), output(job, RESULT),
                             input(job, MODULATE_ADDEND), input(job, MODULATE_X),
                             .offset = job->node->params.offset};

  a.scale = shared_by_runs(job, MODULATE_SCALE, &a);
  a.shift = shared_by_runs(job, MODULATE_SHIFT, &a);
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
  GraftView x = input(job, index), y = output(job, RESULT);
  gint64 rows = node->params.slice.rows, channels = graft_channels(node->result);
  gint64 result = width_of(job, node->result),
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
  move_columns(job, CONCAT_A, 0, 0, FALSE);
  move_columns(job, CONCAT_B, 0, width_of(job, job->node->in[CONCAT_A]), FALSE);
}

void
graft_cuda_slice(GraftLaunchContext *job)
{
  move_columns(job, SLICE_X, job->node->params.slice.first, 0, FALSE);
}

void
graft_cuda_slice_grad(GraftLaunchContext *job)
{
  if (input(job, SLICE_GRAD_ADDEND).address != output(job, RESULT).address)
    move_columns(job, SLICE_GRAD_ADDEND, 0, 0, FALSE);
  move_columns(job, SLICE_GRAD_DY, 0, job->node->params.slice.first, TRUE);
}

void
graft_cuda_zeros(GraftLaunchContext *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->result), .y = output(job, RESULT)});
}

void
graft_cuda_patch(GraftLaunchContext *job)
{
  gboolean backward = job->node->op == GRAFT_OP_UNPATCH;
  const GraftTensor *pixels = backward ? job->node->result : job->node->in[PATCH_X];
  GraftPatchArguments a = {
    .pixels = backward ? output(job, RESULT) : input(job, PATCH_X),
    .patches = backward ? input(job, PATCH_X) : output(job, RESULT),
    .count = graft_elements(pixels),
    .columns = pixels_of(pixels).columns,
    .channels = graft_channels(pixels),
    .pixels_first = job->node->params.pixels_first,
    .backward = backward,
  };
  launch_patch(job, grid_of_threads(a.count), &a);
}

void
graft_cuda_unpatch(GraftLaunchContext *job)
{
  graft_cuda_patch(job);
}

void
graft_cuda_angles(GraftLaunchContext *job)
{
  const GraftTensor *y = job->node->result;
  GraftRotary rotary = job->node->params.rotary;

  launch_angles(job, grid_of_threads(graft_elements(y) / 2),
                &(GraftAnglesArguments){input(job, ANGLES_POSITIONS), output(job, RESULT),
                                        graft_rows(y), rotary, log(rotary.base)});
}

void
graft_cuda_rotate(GraftLaunchContext *job)
{
  const GraftNode *node = job->node;
  gint64 size = graft_channels(node->in[ROTATE_ANGLES]),
         width = node->params.rotate.halves ? size / 2 : size;
  GraftRotateArguments a = {
    .extent = {graft_elements(node->result) / size, width, graft_channels(node->result) / size},
    .x = some_channels(reshaped(job, input(job, ROTATE_X), size), 0, width),
    .y = some_channels(reshaped(job, output(job, RESULT), size), 0, width),
    .angles = input(job, ROTATE_ANGLES),
    .halves = node->params.rotate.halves,
    .sign = node->params.rotate.backward ? -1 : 1,
  };
  launch_rotate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate(GraftLaunchContext *job)
{
  GraftActivateArguments a = {extent_of(job->node->result),
                              input(job, ACTIVATE_X),
                              input(job, ACTIVATE_FACTOR),
                              output(job, RESULT),
                              .bias = repeated(input(job, ACTIVATE_BIAS)),
                              .activation = job->node->params.activation};
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate_grad(GraftLaunchContext *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->result),
    .x = input(job, ACTIVATE_GRAD_X),
    .factor = input(job, ACTIVATE_GRAD_FACTOR),
    .dy = input(job, ACTIVATE_GRAD_DY),
    .dx = output(job, ACTIVATE_GRAD_DX),
    .dfactor = output(job, ACTIVATE_GRAD_DFACTOR),
    .bias = repeated(input(job, ACTIVATE_GRAD_BIAS)),
    .activation = job->node->params.activation,
  };
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

/* The half of @view that is activated, or the other. */
static GraftView
half(const GraftLaunchContext *job, GraftView view, gboolean activated)
{
  const GraftNode *node = job->node;
  gint64 width = graft_channels(node->op == GRAFT_OP_GATE ? node->result : node->in[GATE_GRAD_DY]);

  return some_channels(view, (node->params.gate.half == activated) * width, width);
}

void
graft_cuda_gate(GraftLaunchContext *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->result),
    .x = half(job, input(job, GATE_X), TRUE),
    .factor = half(job, input(job, GATE_X), FALSE),
    .y = output(job, RESULT),
    .bias = half(job, repeated(input(job, GATE_BIAS)), TRUE),
    .factor_bias = half(job, repeated(input(job, GATE_BIAS)), FALSE),
    .activation = job->node->params.gate.activation,
  };
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_gate_grad(GraftLaunchContext *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->in[GATE_GRAD_DY]),
    .x = half(job, input(job, GATE_GRAD_X), TRUE),
    .factor = half(job, input(job, GATE_GRAD_X), FALSE),
    .dy = input(job, GATE_GRAD_DY),
    .dx = half(job, output(job, RESULT), TRUE),
    .dfactor = half(job, output(job, RESULT), FALSE),
    .bias = half(job, repeated(input(job, GATE_GRAD_BIAS)), TRUE),
    .factor_bias = half(job, repeated(input(job, GATE_GRAD_BIAS)), FALSE),
    .activation = job->node->params.gate.activation,
  };
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample(GraftLaunchContext *job)
{
  const GraftNode *node = job->node;
  GraftUpsampleArguments a = {extent_of(node->result), input(job, UPSAMPLE_X), output(job, RESULT),
                              pixels_of(node->in[UPSAMPLE_X]), pixels_of(node->result)};
  launch_upsample(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample_grad(GraftLaunchContext *job)
{
  const GraftNode *node = job->node;
  GraftUpsampleArguments a = {extent_of(node->result), output(job, RESULT),
                              input(job, UPSAMPLE_GRAD_DY), pixels_of(node->result),
                              pixels_of(node->in[UPSAMPLE_GRAD_DY])};
  launch_upsample_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_embed(GraftLaunchContext *job)
{
  GraftEmbedArguments a = {extent_of(job->node->result),  output(job, RESULT),
                           input(job, EMBED_TOKENS),      input(job, EMBED_POSITIONS),
                           input(job, EMBED_IDS).address, graft_rows(job->node->in[EMBED_TOKENS])};
  launch_embed(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_sinusoid(GraftLaunchContext *job)
{
  const GraftTensor *y = job->node->result;

  launch_sinusoid(job, grid_of_threads(graft_elements(y) / 2),
                  &(GraftSinusoidArguments){output(job, RESULT), input(job, SINUSOID_TIMES),
                                            graft_batch(y), graft_channels(y) / 2});
}

void
graft_cuda_dropout(GraftLaunchContext *job)
{
  const GraftParams *params = &job->node->params;
  GraftDropoutArguments a = {extent_of(job->node->result),
                             output(job, RESULT),
                             input(job, DROPOUT_ADDEND),
                             input(job, DROPOUT_X),
                             input(job, DROPOUT_KEY).address,
                             params->dropout.layer,
                             params->dropout.share};
  launch_dropout(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_transpose(GraftLaunchContext *job)
{
  GraftTransposeArguments a = {input(job, TRANSPOSE_X), output(job, RESULT),
                               job->node->params.matrices, graft_elements(job->node->result)};
  launch_transpose(job, grid_of_threads(a.count), &a);
}
