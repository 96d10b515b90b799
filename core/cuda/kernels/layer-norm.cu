/* A team takes a row, or one of its groups, and passes over that several times; all but the first
 * find it in cache. */
#include "cuda/kernels/quantise.cuh"

/* Where a team works. A place's channel counts from the start of the group. */
struct Group : Team {
  int64_t row, shared_row; /* the second has the scale and the shift */
  int first, channels;     /* there are none past the last row */

  INLINE Group(const GraftLayerNormArguments &a) : Team(a.lanes)
  {
    row = index / a.groups;
    shared_row = graft_seam_sample(a.seam, a.extent.tokens, row);
    first = (index - row * a.groups) * a.extent.channels;
    channels = index < a.extent.rows ? a.extent.channels : 0;
  }

  INLINE Place in_whole_row(Place at) const
  {
    return {row, first + at.channel, at.count};
  }
};

#define FOR_ROW(at, group)                                                              \
  for (Place at = place_at(group.row, group.lane * PACK, group.channels); at.count > 0; \
       at = place_at(at.row, at.channel + group.lanes * PACK, group.channels))

struct Moments {
  float mean, scale; /* 1 / deviation */
};

INLINE Moments
measure_row(const GraftLayerNormArguments &a, const Group &group)
{
  float sum = 0, squares = 0;

  if (!a.uncentred) {
    FOR_ROW (at, group) {
      Pack x = load(a.x, group.in_whole_row(at));
      FOR_PACK (i)
        sum += x[i];
    }
  }

  float mean = a.uncentred ? 0 : group.sum(sum) / a.extent.channels;
  FOR_ROW (at, group) {
    Pack x = load(a.x, group.in_whole_row(at));
    FOR_PACK (i)
      squares += i < at.count ? (x[i] - mean) * (x[i] - mean) : 0;
  }
  return {mean, rsqrtf(group.sum(squares) / a.extent.channels + a.epsilon)};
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
  Group group(a);

  if (!__any_sync(WHOLE_WARP, group.channels))
    return;

  Moments row = measure_row(a, group);
  FOR_ROW (at, group) {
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
  if (a.codes != 0)
    quantise_result(group, a.codes, a.y, group.row, group.channels);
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
  Group group(a);

  if (!__any_sync(WHOLE_WARP, group.channels))
    return;

  Moments row = measure_row(a, group);
  float level = 0, tilt = 0; /* the means of dunit, and of dunit·unit */

  FOR_ROW (at, group) {
    Pack x = load(a.x, group.in_whole_row(at)), dunit = load_unit_gradient(a, at, group);

    FOR_PACK (i) {
      level += dunit[i];
      tilt += dunit[i] * (x[i] - row.mean) * row.scale;
    }
  }
  level = a.uncentred ? 0 : group.sum(level) / a.extent.channels;
  tilt = group.sum(tilt) / a.extent.channels;

  FOR_ROW (at, group) {
    Pack x = load(a.x, group.in_whole_row(at)), dunit = load_unit_gradient(a, at, group);
    Pack dx = load_or(a.addend, group.in_whole_row(at), 0);

    FOR_PACK (i)
      dx[i] += row.scale * (dunit[i] - level - tilt * (x[i] - row.mean) * row.scale);
    store(a.y, group.in_whole_row(at), dx);
  }
}
