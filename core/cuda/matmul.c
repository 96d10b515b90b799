/* Matmuls. */
#include "cuda/matmul.h"

gboolean
graft_cuda_start_result(const GraftLaunchContext *job, gint64 channels)
{
  gint64 rows = graft_elements(job->node->out[0]) / channels;
  GraftView y = reshaped(job, output(job, 0), channels),
            addend = reshaped(job, input(job, 0), channels);

  if (job->node->in[3] == NULL && (job->node->in[0] == NULL || addend.address == y.address))
    return job->node->in[0] != NULL;
  combine(job, (GraftCombineArguments){{rows, channels, rows}, y, addend, .shift = input(job, 3)});
  return TRUE;
}

void
graft_cuda_matmul(GraftLaunchContext *job)
{
  const GraftParams *params = &job->node->params;
  gint64 m = params->matmul.m, n = params->matmul.n, k = params->matmul.k;
  gboolean transpose_a = params->matmul.transpose_a, transpose_b = params->matmul.transpose_b;

  multiply(job,
           (GraftGemm){
             m,
             n,
             k,
             .a = {reshaped(job, input(job, 1), transpose_a ? m : k), .transposed = transpose_a},
             .b = {reshaped(job, input(job, 2), transpose_b ? k : n), .transposed = transpose_b},
             .c.matrix = reshaped(job, output(job, 0), n),
             .scale = params->matmul.scale,
             .accumulate = graft_cuda_start_result(job, n),
           });
}
