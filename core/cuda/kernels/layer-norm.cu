/* A warp takes a row, and passes over it several times; all but the first find it in cache. */
#include "cuda/kernels/pack.cuh"

#define FOR_ROW(at, a)                                                                       \
  for (Place at = place_at(thread_index() / 32, threadIdx.x % 32 * PACK, a.extent.channels); \
       at.count > 0; at = place_at(at.row, at.channel + 32 * PACK, a.extent.channels))

struct Moments {
  float mean, scale; /* 1 / deviation */
};

INLINE Moments
measure_row(const GraftLayerNormArguments &a)
{
  float sum = 0, squares = 0;

  if (!a.uncentred) {
    FOR_ROW (at, a) {
      Pack x = load(a.x, at);
      FOR_PACK (i)
        sum += x[i];
    }
  }

  float mean = warp_sum(sum) / a.extent.channels;
  FOR_ROW (at, a) {
    Pack x = load(a.x, at);
    FOR_PACK (i)
      squares += i < at.count ? (x[i] - mean) * (x[i] - mean) : 0;
  }
  return {mean, rsqrtf(warp_sum(squares) / a.extent.channels + a.epsilon)};
}

KERNEL
layer_norm(GraftLayerNormArguments a)
{
  if (thread_index() / 32 >= a.extent.rows)
    return;

  Moments row = measure_row(a);
  FOR_ROW (at, a) {
    Pack x = load(a.x, at), gain = load_or(a.gain, at, 1), bias = load_or(a.bias, at, 0);

    FOR_PACK (i)
      x[i] = (x[i] - row.mean) * row.scale * gain[i] + bias[i];
    store(a.y, at, x);
  }
}

KERNEL
layer_norm_grad(GraftLayerNormArguments a)
{
  if (thread_index() / 32 >= a.extent.rows)
    return;

  Moments row = measure_row(a);
  float level = 0, tilt = 0; /* the means of dunit, and of dunit·unit */

  FOR_ROW (at, a) {
    Pack x = load(a.x, at), dy = load(a.dy, at), gain = load_or(a.gain, at, 1);

    FOR_PACK (i) {
      level += dy[i] * gain[i];
      tilt += dy[i] * gain[i] * (x[i] - row.mean) * row.scale;
    }
  }
  level = a.uncentred ? 0 : warp_sum(level) / a.extent.channels;
  tilt = warp_sum(tilt) / a.extent.channels;

  FOR_ROW (at, a) {
    Pack x = load(a.x, at), dy = load(a.dy, at), gain = load_or(a.gain, at, 1);
    Pack dx = load_or(a.addend, at, 0);

    FOR_PACK (i)
      dx[i] += row.scale * (dy[i] * gain[i] - level - tilt * (x[i] - row.mean) * row.scale);
    store(a.y, at, dx);
  }
}
