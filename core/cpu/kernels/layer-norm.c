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

static void
normalise_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 channels = width_of(call->node);
  const float *x = call->in[0], *gain = call->scratch, *bias = gain + channels;
  float *y = call->out[0];

  for (gint64 at = begin * channels; at < end * channels; at += channels) {
    Moments row = measure(x + at, channels, &call->node->params);

    FOR_LANES (c, n, channels) {
      Vec unit = (load_n(x + at + c, n) - row.mean) * row.precision;
      store_n(y + at + c, n, unit * load_n(gain + c, n) + load_n(bias + c, n));
    }
  }
}

static void
derive_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 channels = width_of(call->node);
  const float *addend = call->in[0], *dy = call->in[1], *x = call->in[2], *gain = call->scratch;
  float *dx = call->out[0];

  for (gint64 at = begin * channels; at < end * channels; at += channels) {
    Moments row = measure(x + at, channels, &call->node->params);
    Vec shifts = splat(0), tilts = splat(0);

    FOR_LANES (c, n, channels) {
      Vec dunit = load_n(dy + at + c, n) * load_n(gain + c, n);

      shifts += dunit;
      tilts += dunit * (load_n(x + at + c, n) - row.mean);
    }

    float shift = call->node->params.norm.uncentred ? 0 : total(shifts) / (float) channels;
    float tilt = total(tilts) / (float) channels * row.precision * row.precision;
    FOR_LANES (c, n, channels) {
      Vec dunit = load_n(dy + at + c, n) * load_n(gain + c, n) - shift -
                  tilt * (load_n(x + at + c, n) - row.mean);
      store_n(dx + at + c, n, dunit * row.precision + load_or_zero(addend, at + c, n));
    }
  }
}

static gint64
layer_norm_scratch(const GraftNode *node, int threads)
{
  return 2 * graft_channels(node->out[0]);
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
