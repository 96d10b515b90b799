/* Operations that are one pass over memory. */
#include "cuda/job.h"

#include <math.h>

void
graft_cuda_add(GraftCudaJob *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->out[0]), output(job, 0), input(job, 0),
                                       input(job, 1), .offset = 1});
}

void
graft_cuda_accumulate(GraftCudaJob *job)
{
  gint64 count = graft_elements(job->node->in[0]);
  GraftView sum = reshaped(job, output(job, 0), count);

  combine(job, (GraftCombineArguments){
                 {1, count, 1}, sum, sum, reshaped(job, input(job, 0), count), .offset = 1});
}

/* Input @index, which has a row for each sample, or one for all. */
static GraftView
per_sample(const GraftCudaJob *job, int index)
{
  const GraftTensor *vectors = job->node->in[index];
  return vectors != NULL && graft_batch(vectors) == 1 ? repeated(input(job, index))
                                                      : input(job, index);
}

void
graft_cuda_modulate(GraftCudaJob *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->out[0]), output(job, 0), input(job, 0),
                                       input(job, 1), per_sample(job, 2), per_sample(job, 3),
                                       job->node->params.offset});
}

/* @view of @tensor, cut into the rows that the node says. */
static GraftView
as_rows(const GraftCudaJob *job, GraftView view, const GraftTensor *tensor)
{
  return reshaped(job, view, graft_elements(tensor) / job->node->params.slice.rows);
}

void
graft_cuda_concat(GraftCudaJob *job)
{
  GraftView y = as_rows(job, output(job, 0), job->node->out[0]);
  gint64 first = 0;

  for (int i = 0; i < 2; i++) {
    GraftView part = as_rows(job, input(job, i), job->node->in[i]);

    copy(job, some_channels(y, first, part.pitch), part, job->node->params.slice.rows, part.pitch);
    first += part.pitch;
  }
}

void
graft_cuda_slice(GraftCudaJob *job)
{
  const GraftNode *node = job->node;
  GraftView x = as_rows(job, input(job, 0), node->in[0]),
            y = as_rows(job, output(job, 0), node->out[0]);

  copy(job, y, some_channels(x, node->params.slice.first, y.pitch), node->params.slice.rows,
       y.pitch);
}

void
graft_cuda_slice_grad(GraftCudaJob *job)
{
  const GraftNode *node = job->node;
  gint64 rows = node->params.slice.rows;
  GraftView dx = as_rows(job, output(job, 0), node->out[0]),
            dy = as_rows(job, input(job, 1), node->in[1]);
  GraftView part = some_channels(dx, node->params.slice.first, dy.pitch);

  if (input(job, 0).address != dx.address)
    copy(job, dx, as_rows(job, input(job, 0), node->out[0]), rows, dx.pitch);
  combine(job, (GraftCombineArguments){{rows, dy.pitch, rows}, part, part, dy, .offset = 1});
}

void
graft_cuda_patch(GraftCudaJob *job)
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
graft_cuda_angles(GraftCudaJob *job)
{
  const GraftTensor *y = job->node->out[0];
  GraftRotary rotary = job->node->params.rotary;

  launch_angles(job, grid_of_threads(graft_elements(y) / 2),
                &(GraftAnglesArguments){input(job, 0), output(job, 0), graft_rows(y), rotary,
                                        log(rotary.base)});
}

void
graft_cuda_rotate(GraftCudaJob *job)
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
graft_cuda_activate(GraftCudaJob *job)
{
  GraftActivateArguments a = {extent_of(job->node->out[0]), input(job, 0), input(job, 1),
                              output(job, 0), .activation = job->node->params.activation};
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate_grad(GraftCudaJob *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->out[0]),
    .x = input(job, 1),
    .factor = input(job, 2),
    .dy = input(job, 0),
    .dx = output(job, 0),
    .dfactor = job->node->out[1] != NULL ? output(job, 1) : (GraftView){0},
    .activation = job->node->params.activation,
  };
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

/* The half of @view that is activated, or the other. */
static GraftView
half(const GraftCudaJob *job, GraftView view, gboolean activated)
{
  return some_channels(view, (job->node->params.gate.half == activated) * view.pitch / 2,
                       view.pitch / 2);
}

void
graft_cuda_gate(GraftCudaJob *job)
{
  GraftActivateArguments a = {extent_of(job->node->out[0]), .x = half(job, input(job, 0), TRUE),
                              .factor = half(job, input(job, 0), FALSE), .y = output(job, 0),
                              .activation = job->node->params.gate.activation};
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_gate_grad(GraftCudaJob *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->in[0]),
    .x = half(job, input(job, 1), TRUE),
    .factor = half(job, input(job, 1), FALSE),
    .dy = input(job, 0),
    .dx = half(job, output(job, 0), TRUE),
    .dfactor = half(job, output(job, 0), FALSE),
    .activation = job->node->params.gate.activation,
  };
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample(GraftCudaJob *job)
{
  const GraftNode *node = job->node;
  GraftUpsampleArguments a = {extent_of(node->out[0]), input(job, 0), output(job, 0),
                              pixels_of(node->in[0]), pixels_of(node->out[0])};
  launch_upsample(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample_grad(GraftCudaJob *job)
{
  const GraftNode *node = job->node;
  GraftUpsampleArguments a = {extent_of(node->out[0]), output(job, 0), input(job, 0),
                              pixels_of(node->out[0]), pixels_of(node->in[0])};
  launch_upsample_grad(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_embed(GraftCudaJob *job)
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
graft_cuda_sinusoid(GraftCudaJob *job)
{
  const GraftTensor *y = job->node->out[0];

  launch_sinusoid(job, grid_of_threads(graft_elements(y) / 2),
                  &(GraftSinusoidArguments){output(job, 0), input(job, 0), graft_batch(y),
                                            graft_channels(y) / 2});
}

void
graft_cuda_dropout(GraftCudaJob *job)
{
  const GraftParams *params = &job->node->params;
  GraftDropoutArguments a = {
    extent_of(job->node->out[0]), output(job, 0),        input(job, 0),        input(job, 1),
    input(job, 2).address,        params->dropout.layer, params->dropout.share};
  launch_dropout(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_transpose(GraftCudaJob *job)
{
  GraftTransposeArguments a = {input(job, 0), output(job, 0), job->node->params.matrices,
                               graft_elements(job->node->out[0])};
  launch_transpose(job, grid_of_threads(a.count), &a);
}
