/* Operations that are one pass over memory. */
#include "cuda/job.h"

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

void
graft_cuda_modulate(GraftCudaJob *job)
{
  combine(job, (GraftCombineArguments){extent_of(job->node->out[0]), output(job, 0), input(job, 0),
                                       input(job, 1), input(job, 2), input(job, 3),
                                       job->node->params.offset});
}

void
graft_cuda_concat(GraftCudaJob *job)
{
  gint64 first = 0;

  for (int i = 0; i < 2; i++) {
    GraftExtent part = extent_of(job->node->in[i]);

    copy(job, some_channels(output(job, 0), first, part.channels), input(job, i), part.rows,
         part.channels);
    first += part.channels;
  }
}

void
graft_cuda_slice(GraftCudaJob *job)
{
  GraftExtent y = extent_of(job->node->out[0]);

  copy(job, output(job, 0),
       some_channels(input(job, 0), job->node->params.first_channel, y.channels), y.rows,
       y.channels);
}

void
graft_cuda_activate(GraftCudaJob *job)
{
  GraftActivateArguments a = {extent_of(job->node->out[0]), .x = input(job, 0), .y = output(job, 0),
                              .activation = job->node->params.activation};
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate_grad(GraftCudaJob *job)
{
  GraftActivateArguments a = {extent_of(job->node->out[0]), .x = input(job, 1), .dy = input(job, 0),
                              .dx = output(job, 0), .activation = job->node->params.activation};
  launch_activate_grad(job, grid_of_packs(a.extent), &a);
}

static GraftView
half(GraftView view, int which)
{
  return some_channels(view, which * view.pitch / 2, view.pitch / 2);
}

void
graft_cuda_gate(GraftCudaJob *job)
{
  GraftActivateArguments a = {extent_of(job->node->out[0]), .x = half(input(job, 0), 1),
                              .factor = half(input(job, 0), 0), .y = output(job, 0),
                              .activation = job->node->params.activation};
  launch_activate(job, grid_of_packs(a.extent), &a);
}

void
graft_cuda_gate_grad(GraftCudaJob *job)
{
  GraftActivateArguments a = {
    extent_of(job->node->in[0]),
    .x = half(input(job, 1), 1),
    .factor = half(input(job, 1), 0),
    .dy = input(job, 0),
    .dx = half(output(job, 0), 1),
    .dfactor = half(output(job, 0), 0),
    .activation = job->node->params.activation,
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
