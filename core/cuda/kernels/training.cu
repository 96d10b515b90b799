/* The loss and the optimiser. */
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

KERNEL
adamw(GraftAdamArguments a)
{
  const GraftAdamSettings adam = *global<const GraftAdamSettings>(a.settings);
  float norm = adam.unscale * *global<const float>(a.norm);
  int64_t i = thread_index();

  if (i >= a.count || !isfinite(norm))
    return;

  float clip = adam.max_norm > 0 ? fminf(1, adam.max_norm / (norm + 1e-6F)) : 1;
  float gradient = clip * adam.unscale * global<const float>(a.gradients)[i];
  float master = global<float>(a.masters)[i], first = global<float>(a.first)[i],
        second = global<float>(a.second)[i];

  first += adam.first_rate * (gradient - first);
  second += adam.second_rate * (gradient * gradient - second);
  global<float>(a.first)[i] = first;
  global<float>(a.second)[i] = second;
  global<float>(a.masters)[i] = (1 - adam.learning_rate * adam.weight_decay) * master -
                                adam.learning_rate / adam.first_correction * first /
                                  (sqrtf(second) / sqrtf(adam.second_correction) + adam.epsilon);
}
