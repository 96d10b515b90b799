/* Operations that make each pack of their result on its own, in one pass over memory. */
#include "cuda/kernels/activation.cuh"
#include "cuda/kernels/quantise.cuh"

KERNEL
combine(GraftCombineArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  Place sample = at.in_row(graft_seam_sample(a.seam, a.extent.tokens, at.row));
  Pack y = load_or(a.addend, at, 0), x = load_or(a.x, at, 0);
  Pack scale = load_or(a.scale, sample, 0), shift = load_or(a.shift, sample, 0);

  FOR_PACK (i)
    y[i] += x[i] * (a.offset + scale[i]) + shift[i];
  store(a.y, at, y);
}

INLINE Pack
plus_bias(Pack x, const GraftView &bias, Place at)
{
  Pack shift = load_or(bias, at, 0);

  FOR_PACK (i)
    x[i] += shift[i];
  return x;
}

INLINE void
activate_pack(const GraftActivateArguments &a, Place at)
{
  Pack factor = plus_bias(load_or(a.factor, at, 1), a.factor_bias, at);
  Pack y = apply(plus_bias(load(a.x, at), a.bias, at), a.activation).value;

  FOR_PACK (i)
    y[i] *= factor[i];
  store(a.y, at, y);
}

KERNEL
activate(GraftActivateArguments a)
{
  Place at = own_place(a.extent);

  if (at.row < a.extent.rows)
    activate_pack(a, at);
}

KERNEL
activate_and_quantise(GraftActivateArguments a)
{
  Team team(a.lanes);

  if (team.index >= a.extent.rows)
    return;
  for (int channel = team.lane * PACK; channel < a.extent.channels; channel += team.lanes * PACK)
    activate_pack(a, {team.index, channel, PACK});
  quantise_result(team, a.codes, a.y, team.index, a.extent.channels);
}

KERNEL
activate_grad(GraftActivateArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  Pack dy = load(a.dy, at), factor = plus_bias(load_or(a.factor, at, 1), a.factor_bias, at);
  Activated y = apply(plus_bias(load(a.x, at), a.bias, at), a.activation);

  FOR_PACK (i) {
    y.slope[i] *= dy[i] * factor[i];
    y.value[i] *= dy[i];
  }
  store(a.dx, at, y.slope);
  if (a.dfactor.address != 0)
    store(a.dfactor, at, y.value);
}

KERNEL
upsample(GraftUpsampleArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  int64_t sample = at.row / a.extent.tokens;
  int pixel = at.row - sample * a.extent.tokens;
  int row = pixel / a.large_size.columns / 2, column = pixel % a.large_size.columns / 2;

  store(
    a.large, at,
    load(a.small, at.in_row((sample * a.small_size.rows + row) * a.small_size.columns + column)));
}

KERNEL
upsample_grad(GraftUpsampleArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  int64_t sample = at.row / a.extent.tokens;
  int pixel = at.row - sample * a.extent.tokens;
  Pack sum = {};

#pragma unroll 1
  for (int corner = 0; corner < 4; corner++) {
    int row = pixel / a.small_size.columns * 2 + corner / 2;
    int column = pixel % a.small_size.columns * 2 + corner % 2;

    if (row < a.large_size.rows && column < a.large_size.columns) {
      Pack part = load(
        a.large, at.in_row((sample * a.large_size.rows + row) * a.large_size.columns + column));
      FOR_PACK (i)
        sum[i] += part[i];
    }
  }
  store(a.small, at, sum);
}

KERNEL
embed(GraftEmbedArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  int id = min(max(global<const int32_t>(a.ids)[at.row], 0), a.vocabulary - 1);
  Pack y = load(a.tokens, at.in_row(id));
  Pack position = load_or(a.positions, at.in_row(at.row % a.extent.tokens), 0);

  FOR_PACK (i)
    y[i] += position[i];
  store(a.y, at, y);
}

KERNEL
index_copy(GraftIndexCopyArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  int index = min(max(global<const int32_t>(a.indices)[at.row], 0), a.rows - 1);
  store(a.table, at.in_row(index), load(a.x, at));
}

KERNEL
patch(GraftPatchArguments a)
{
  int64_t i = thread_index(), pixel = i / a.channels, row = pixel / a.columns;
  int channel = i - pixel * a.channels, column = pixel - row * a.columns;
  int corner = row % 2 * 2 + column % 2;
  int64_t patched = (row / 2 * (a.columns / 2) + column / 2) * 4 * a.channels +
                    (a.pixels_first ? corner * a.channels + channel : 4 * channel + corner);

  if (i < a.count && a.backward)
    store_one(a.pixels, i, load_one(a.patches, patched));
  else if (i < a.count)
    store_one(a.patches, patched, load_one(a.pixels, i));
}

/* Whole turns are taken off in double, so large angles lose nothing. */
INLINE float2
cosine_and_sine(double angle)
{
  double turns = angle * 0.15915494309189535;
  float2 pair;

  sincospif(2 * (float) (turns - rint(turns)), &pair.y, &pair.x);
  return pair;
}

KERNEL
angles(GraftAnglesArguments a)
{
  int64_t row = 2 * thread_index() / a.angles.pitch;
  int channel = 2 * thread_index() - row * a.angles.pitch, axis = 0, run = a.rotary.channels[0];

  if (row >= a.rows)
    return;
  FOR_UNROLLED (int next = 1; next < GRAFT_MAX_AXES; next++) {
    if (channel >= run) {
      channel -= run;
      run = a.rotary.channels[next];
      axis = next;
    }
  }
  global<float2>(a.angles.address)[thread_index()] = cosine_and_sine(
    load_one(a.positions, row * a.positions.pitch + axis) * exp(-a.log_base * channel / run));
}

KERNEL
rotate(GraftRotateArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  Pack x = load(a.x, at), y;
  Place token = at.in_row(at.row / a.extent.tokens);

  if (!a.halves) {
    Pack turn = load(a.angles, token);

    FOR_PACK (i)
      y[i] = x[i] * turn[i & ~1] + (i % 2 == 0 ? -a.sign : a.sign) * x[i ^ 1] * turn[i | 1];
    store(a.y, at, y);
    return;
  }

  const float2 *turns =
    global<const float2>(a.angles.address) + token.row * a.extent.channels + at.channel;
  Place across = {at.row, at.channel + a.extent.channels, at.count};
  Pack other = load(a.x, across);

  FOR_PACK (i) {
    float2 turn = turns[min(i, at.count - 1)];

    y[i] = x[i] * turn.x - a.sign * other[i] * turn.y;
    other[i] = other[i] * turn.x + a.sign * x[i] * turn.y;
  }
  store(a.y, at, y);
  store(a.y, across, other);
}

/* An angle near 1,000 magnifies every rounding, so each falls where the reference's does. */
KERNEL
sinusoid(GraftSinusoidArguments a)
{
  int sample = thread_index() / a.half, i = thread_index() % a.half;

  if (sample >= a.batch)
    return;

  float exponent = __fdiv_rn(__fmul_rn(-9.21034037F, i), a.half); /* −ln 10,000 */
  float2 pair = cosine_and_sine(__fmul_rn(load_one(a.times, sample), exp((double) exponent)));

  store_one(a.y, sample * a.y.pitch + i, pair.x);
  store_one(a.y, sample * a.y.pitch + a.half + i, pair.y);
}
