/* A warp takes a row, or one of its groups, and passes over that several times; all but the first
 * find it in cache. */
#include "cuda/kernels/pack.cuh"

/* Where a warp works. A place's channel counts from the start of the group. */
struct Group {
  int64_t row, shared_row; /* the second has the scale and the shift */
  int first;

  INLINE Group(const GraftLayerNormArguments &a)
  {
    row = thread_index() / 32 / a.groups;
    shared_row = graft_seam_sample(a.seam, a.extent.tokens, row);
    first = (thread_index() / 32 - row * a.groups) * a.extent.channels;
  }

  INLINE Place in_whole_row(Place at) const
  {
    return {row, first + at.channel, at.count};
  }
};

#define FOR_ROW(at, a, group)                                                                    \
  for (Place at = place_at(group.row, threadIdx.x % 32 * PACK, a.extent.channels); at.count > 0; \
       at = place_at(at.row, at.channel + 32 * PACK, a.extent.channels))

struct Moments {
  float mean, scale; /* 1 / deviation */
};

INLINE Moments
measure_row(const GraftLayerNormArguments &a, const Group &group)
{
  float sum = 0, squares = 0;

  if (!a.uncentred) {
    FOR_ROW (at, a, group) {
      Pack x = load(a.x, group.in_whole_row(at));
      FOR_PACK (i)
        sum += x[i];
    }
  }

  float mean = warp_sum(sum) / a.extent.channels;
  FOR_ROW (at, a, group) {
    Pack x = load(a.x, group.in_whole_row(at));
    FOR_PACK (i)
      squares += i < at.count ? (x[i] - mean) * (x[i] - mean) : 0;
  }
  return {mean, rsqrtf(warp_sum(squares) / a.extent.channels + a.epsilon)};
}

INLINE Pack
turn_pairs(const GraftLayerNormArguments &a, Place at, Pack x, float sign)
{
  Pack turn = load(a.angles, {at.row, (int) at.channel % a.head, at.count}), y;

  FOR_PACK (i)
    y[i] = x[i] * turn[i & ~1] + (i % 2 == 0 ? -sign : sign) * x[i ^ 1] * turn[i | 1];
  return y;
}

KERNEL
layer_norm(GraftLayerNormArguments a)
{
  if (thread_index() / 32 >= a.extent.rows)
    return;

  Group group(a);
  Moments row = measure_row(a, group);
  FOR_ROW (at, a, group) {
    Pack x = load(a.x, group.in_whole_row(at)), gain = load_or(a.gain, at, 1),
         bias = load_or(a.bias, at, 0);

    FOR_PACK (i)
      x[i] = (x[i] - row.mean) * row.scale * gain[i] + bias[i];
    if (a.scale.address != 0) {
      Pack scale = load(a.scale, at.in_row(group.shared_row)),
           shift = load_or(a.shift, at.in_row(group.shared_row), 0),
           addend = load_or(a.addend, at, 0);

      FOR_PACK (i)
        x[i] = x[i] * (a.offset + scale[i]) + shift[i] + addend[i];
    }
    if (a.angles.address != 0)
      x = turn_pairs(a, at, x, 1);
    store(a.y, group.in_whole_row(at), x);
  }
}

/* The gradient, taken back through all that follows the normalising. */
INLINE Pack
load_unit_gradient(const GraftLayerNormArguments &a, Place at, const Group &group)
{
  Pack dy = load(a.dy, group.in_whole_row(at)), gain = load_or(a.gain, at, 1);

  if (a.angles.address != 0)
    dy = turn_pairs(a, at, dy, -1);
  if (a.scale.address != 0) {
    Pack scale = load(a.scale, at.in_row(group.shared_row));

    FOR_PACK (i)
      dy[i] *= a.offset + scale[i];
  }
  FOR_PACK (i)
    dy[i] *= gain[i];
  return dy;
}

KERNEL
layer_norm_grad(GraftLayerNormArguments a)
{
  if (thread_index() / 32 >= a.extent.rows)
    return;

  Group group(a);
  Moments row = measure_row(a, group);
  float level = 0, tilt = 0; /* the means of dunit, and of dunit·unit */

  FOR_ROW (at, a, group) {
    Pack x = load(a.x, group.in_whole_row(at)), dunit = load_unit_gradient(a, at, group);

    FOR_PACK (i) {
      level += dunit[i];
      tilt += dunit[i] * (x[i] - row.mean) * row.scale;
    }
  }
  level = a.uncentred ? 0 : warp_sum(level) / a.extent.channels;
  tilt = warp_sum(tilt) / a.extent.channels;

  FOR_ROW (at, a, group) {
    Pack x = load(a.x, group.in_whole_row(at)), dunit = load_unit_gradient(a, at, group);
    Pack dx = load_or(a.addend, group.in_whole_row(at), 0);

    FOR_PACK (i)
      dx[i] += row.scale * (dunit[i] - level - tilt * (x[i] - row.mean) * row.scale);
    store(a.y, group.in_whole_row(at), dx);
  }
}
