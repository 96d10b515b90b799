/* The loss, and the gradients' norm. */
#include "cuda/kernels/pack.cuh"

KERNEL
sum_squares(GraftSquaresArguments a)
{
  float sum = 0;

  for (int64_t first = thread_index() * PACK; first < a.count;
       first += (int64_t) a.parts * GRAFT_CUDA_BLOCK * PACK) {
    Place at = place_at(blockIdx.y, first, a.count);
    Pack one = load(a.a, at), other = load_or(a.b, at, 0);

    FOR_PACK (i)
      sum += (one[i] - other[i]) * (one[i] - other[i]);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0)
    global<float>(a.partials)[blockIdx.y * a.parts + blockIdx.x] = sum;
}

KERNEL
finish_squares(GraftSquaresArguments a)
{
  float sum = 0;

  for (int part = threadIdx.x; part < a.parts; part += GRAFT_CUDA_BLOCK)
    sum += global<const float>(a.partials)[blockIdx.x * a.parts + part];
  sum = block_sum(sum);
  if (threadIdx.x == 0)
    global<float>(a.result)[blockIdx.x] =
      a.weights != 0 ? global<const float>(a.weights)[blockIdx.x] * sum / a.count : sqrtf(sum);
}

KERNEL
loss_grad(GraftLossGradArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  Pack difference = load(a.prediction, at), target = load(a.target, at);
  float factor = 2 * global<const float>(a.dy)[at.row] * global<const float>(a.weights)[at.row] /
                 a.extent.channels;

  FOR_PACK (i)
    difference[i] = factor * (difference[i] - target[i]);
  store(a.dprediction, at, difference);
}
