/* Matmuls. */
#include "cuda/matmul.h"

gboolean
graft_cuda_start_result(const GraftLaunchContext *job, gint64 channels)
{
  gint64 rows = graft_elements(job->node->result) / channels;
  GraftView y = reshaped(job, output(job, RESULT), channels),
            addend = reshaped(job, input(job, MATMUL_ADDEND), channels);

  if (job->node->in[MATMUL_BIAS] == NULL &&
      (job->node->in[MATMUL_ADDEND] == NULL || addend.address == y.address))
    return job->node->in[MATMUL_ADDEND] != NULL;
  combine(job, (GraftCombineArguments){
                 {rows, channels, rows}, y, addend, .shift = input(job, MATMUL_BIAS)});
  return TRUE;
}

void
graft_cuda_matmul(GraftLaunchContext *job)
{
  const GraftParams *params = &job->node->params;
  gint64 m = params->matmul.m, n = params->matmul.n, k = params->matmul.k;
  gboolean transpose_a = params->matmul.transpose_a, transpose_b = params->matmul.transpose_b;

  multiply(
    job,
    (GraftGemm){
      m,
      n,
      k,
      .a = {reshaped(job, input(job, MATMUL_A), transpose_a ? m : k), .transposed = transpose_a},
      .b = {reshaped(job, input(job, MATMUL_B), transpose_b ? k : n), .transposed = transpose_b},
      .c.matrix = reshaped(job, output(job, RESULT), n),
      .scale = params->matmul.scale,
      .accumulate = graft_cuda_start_result(job, n),
    });
}
