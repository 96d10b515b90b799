/* Layer normalisation. A row is in cache anyway, so the backward pass measures it again. */
#include "cpu/kernels/kernels.h"

typedef struct {
  float mean, precision;
} Moments;

INLINE Moments
measure(const float *x, gint64 channels, const GraftParams *params)
{
  Vec sum = splat(0), squares = splat(0);

  FOR_LANES (c, n, params->norm.uncentred ? 0 : channels)
    sum += load_n(x + c, n);

  float mean = total(sum) / (float) channels;
  FOR_LANES (c, n, channels) {
    Vec centred = load_n(x + c, n) - mean;

    if (n < LANES)
      centred = choose(first_lanes(n), centred, splat(0));
    squares += centred * centred;
  }
  return (Moments){mean, 1 / sqrtf(total(squares) / (float) channels + params->norm.epsilon)};
}

static gint64
width_of(const GraftNode *node)
{
  return graft_channels(node->out[0]) / node->params.norm.groups;
}

static void
pack_vector_or(float *to, const Call *call, int index, float absent)
{
  if (call->in[index] != NULL)
    pack_vector(to, call, index);
  else
    for (gint64 i = 0; i < width_of(call->node); i++)
      to[i] = absent;
}

static void
for_each_row(const Call *call, GraftTask task)
{
  gint64 width = width_of(call->node);

  graft_team_run(call->team, graft_elements(call->node->out[0]) / width,
                 graft_divide_up(STREAM_GRAIN, width), task, call);
}

/* What input @index has for @row, if that has one row for each sample, or for each token. */
static const float *
row_of(const Call *call, int index, gint64 row)
{
  const float *values = call->in[index];
  gint64 width = width_of(call->node);

  if (values == NULL)
    return NULL;
  return values +
         row / (graft_elements(call->node->out[0]) / graft_elements(call->node->in[index])) * width;
}

/* @y may be @x. */
INLINE void
turn_pairs(float *y, const float *x, const float *angles, gint64 channels, float sign)
{
  for (gint64 c = 0; c < channels; c += 2) {
    float cosine = angles[c], sine = sign * angles[c + 1], first = x[c], second = x[c + 1];

    y[c] = first * cosine - second * sine;
    y[c + 1] = second * cosine + first * sine;
  }
}

static void
normalise_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 channels = width_of(call->node);
  const float *x = call->in[0], *gain = call->scratch, *bias = gain + channels,
              *addend = call->in[GRAFT_NORM_ADDEND];
  float *y = call->out[0], offset = call->node->params.norm.offset;

  for (gint64 index = begin, at = begin * channels; index < end; index++, at += channels) {
    const float *scale = row_of(call, GRAFT_NORM_SCALE, index),
                *shift = row_of(call, GRAFT_NORM_SHIFT, index),
                *angles = row_of(call, GRAFT_NORM_ANGLES, index);
    Moments row = measure(x + at, channels, &call->node->params);

    FOR_LANES (c, n, channels) {
      Vec unit = (load_n(x + at + c, n) - row.mean) * row.precision;
      Vec value = unit * load_n(gain + c, n) + load_n(bias + c, n);

      if (scale != NULL)
        value = value * (offset + load_n(scale + c, n)) + load_or_zero(shift, c, n) +
                load_or_zero(addend, at + c, n);
      store_n(y + at + c, n, value);
    }
    if (angles != NULL)
      turn_pairs(y + at, y + at, angles, channels, 1);
  }
}

/* Takes row @index of the gradient back through all that follows the normalising. */
INLINE void
find_unit_gradient(float *dunit, const Call *call, gint64 index, gint64 channels)
{
  const float *dy = (const float *) call->in[1] + index * channels, *gain = call->scratch,
              *scale = row_of(call, 4, index), *angles = row_of(call, 5, index);

  if (angles != NULL) {
    turn_pairs(dunit, dy, angles, channels, -1);
    dy = dunit;
  }
  FOR_LANES (c, n, channels) {
    Vec value = load_n(dy + c, n) * load_n(gain + c, n);
    store_n(dunit + c, n,
            scale != NULL ? value * (call->node->params.norm.offset + load_n(scale + c, n))
                          : value);
  }
}

static void
derive_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 channels = width_of(call->node);
  const float *addend = call->in[0], *x = call->in[2];
  float *dx = call->out[0], *dunit = call->scratch + (1 + thread) * graft_round_up(channels, LINE);

  for (gint64 index = begin, at = begin * channels; index < end; index++, at += channels) {
    Moments row = measure(x + at, channels, &call->node->params);
    Vec shifts = splat(0), tilts = splat(0);

    find_unit_gradient(dunit, call, index, channels);
    FOR_LANES (c, n, channels) {
      shifts += load_n(dunit + c, n);
      tilts += load_n(dunit + c, n) * (load_n(x + at + c, n) - row.mean);
    }

    float shift = call->node->params.norm.uncentred ? 0 : total(shifts) / (float) channels;
    float tilt = total(tilts) / (float) channels * row.precision * row.precision;
    FOR_LANES (c, n, channels) {
      Vec centred = load_n(dunit + c, n) - shift - tilt * (load_n(x + at + c, n) - row.mean);
      store_n(dx + at + c, n, centred * row.precision + load_or_zero(addend, at + c, n));
    }
  }
}

/* The gain, and then the bias or a row for each thread. */
static gint64
layer_norm_scratch(const GraftNode *node, int threads)
{
  return (1 + threads) * graft_round_up(width_of(node), LINE);
}

static void
run_layer_norm(const Call *call)
{
  pack_vector_or(call->scratch, call, 1, 1);
  pack_vector_or(call->scratch + width_of(call->node), call, 2, 0);
  for_each_row(call, normalise_rows);
}

static void
run_layer_norm_grad(const Call *call)
{
  pack_vector_or(call->scratch, call, 3, 1);
  for_each_row(call, derive_rows);
}

const GraftCpuKernel ISA(layer_norm) = {run_layer_norm, layer_norm_scratch};
const GraftCpuKernel ISA(layer_norm_grad) = {run_layer_norm_grad, layer_norm_scratch};
