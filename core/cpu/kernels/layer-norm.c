/* Layer normalisation. A row is in cache anyway, so the backward pass measures it again. */
#include "cpu/kernels/kernels.h"

typedef struct {
  float mean, rstd;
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
  return graft_channels(node->result) / node->params.norm.groups;
}

static void
pack_vector_or(float *to, const Call *call, int index, float absent)
{
  if (call->in[index] != NULL)
    pack_vector(to, call, index);
  else
    for (gint64 i = 0, width = width_of(call->node); i < width; i++)
      to[i] = absent;
}

static void
for_each_row(const Call *call, GraftLoopBody body)
{
  const GraftTensor *y = call->node->result;
  graft_thread_pool_run(call->pool, graft_rows(y), rows_per_run(y), body, call);
}

/* What follows the normalising of one row. Angles repeat for each head. */
typedef struct {
  const float *gain, *scale, *angles;
  float offset;
  gint64 head;
} Epilogue;

/* The angles are input @angles. */
static Epilogue
find_epilogue(const Call *call, Broadcast scales, int angles, gint64 row)
{
  const GraftTensor *table = call->node->in[angles];

  return (Epilogue){call->scratch, broadcast_at(scales, row), row_at(rows_of(call, angles), row),
                    call->node->params.norm.offset, table != NULL ? graft_channels(table) : 0};
}

/* @y may be @x. */
INLINE void
rotate_pairs(float *y, const float *x, const Epilogue *epilogue, gint64 channels, float sign)
{
  const float *angles = epilogue->angles;

  for (gint64 done = 0; done < channels;
       done += epilogue->head, x += epilogue->head, y += epilogue->head) {
    for (gint64 c = 0; c < epilogue->head; c += 2) {
      float cosine = angles[c], sine = sign * angles[c + 1], first = x[c], second = x[c + 1];

      y[c] = first * cosine - second * sine;
      y[c + 1] = second * cosine + first * sine;
    }
  }
}

static void
normalise_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 width = width_of(call->node), channels = graft_channels(call->node->result);
  const float *bias = call->scratch + width;
  Broadcast scales = broadcast_of(call, LAYER_NORM_SCALE),
            shifts = broadcast_of(call, LAYER_NORM_SHIFT);

  for (gint64 row = begin; row < end; row++) {
    Epilogue epilogue = find_epilogue(call, scales, LAYER_NORM_ANGLES, row);
    const float *x = row_at(rows_of(call, LAYER_NORM_X), row), *shift = broadcast_at(shifts, row),
                *addend = row_at(rows_of(call, LAYER_NORM_ADDEND), row);
    float *y = result_at(results_of(call, RESULT), row);

    for (gint64 at = 0; at < channels; at += width) {
      Moments moments = measure(x + at, width, &call->node->params);

      FOR_LANES (c, n, width) {
        Vec unit = (load_n(x + at + c, n) - moments.mean) * moments.rstd;
        Vec value = unit * load_n(epilogue.gain + c, n) + load_n(bias + c, n);

        if (epilogue.scale != NULL)
          value = value * (epilogue.offset + load_n(epilogue.scale + c, n)) +
                  load_or_zero(shift, c, n) + load_or_zero(addend, c, n);
        store_n(y + at + c, n, value);
      }
      if (epilogue.angles != NULL)
        rotate_pairs(y + at, y + at, &epilogue, width, 1);
    }
  }
}

/* Takes the gradient back through all that follows the normalising. */
INLINE void
find_unit_gradient(float *dunit, const float *dy, const Epilogue *epilogue, gint64 width)
{
  if (epilogue->angles != NULL) {
    rotate_pairs(dunit, dy, epilogue, width, -1);
    dy = dunit;
  }
  FOR_LANES (c, n, width) {
    Vec value = load_n(dy + c, n) * load_n(epilogue->gain + c, n);
    store_n(dunit + c, n,
            epilogue->scale != NULL ? value * (epilogue->offset + load_n(epilogue->scale + c, n))
                                    : value);
  }
}

static void
derive_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 width = width_of(call->node), channels = graft_channels(call->node->result);
  float *dunit = call->scratch + (1 + thread) * graft_round_up(width, LINE);
  Broadcast scales = broadcast_of(call, LAYER_NORM_GRAD_SCALE);

  for (gint64 row = begin; row < end; row++) {
    Epilogue epilogue = find_epilogue(call, scales, LAYER_NORM_GRAD_ANGLES, row);
    const float *addend = row_at(rows_of(call, LAYER_NORM_GRAD_ADDEND), row),
                *dy = row_at(rows_of(call, LAYER_NORM_GRAD_DY), row),
                *x = row_at(rows_of(call, LAYER_NORM_GRAD_X), row);
    float *dx = result_at(results_of(call, RESULT), row);

    for (gint64 at = 0; at < channels; at += width) {
      Moments moments = measure(x + at, width, &call->node->params);
      Vec shifts = splat(0), tilts = splat(0);

      find_unit_gradient(dunit, dy + at, &epilogue, width);
      FOR_LANES (c, n, width) {
        shifts += load_n(dunit + c, n);
        tilts += load_n(dunit + c, n) * (load_n(x + at + c, n) - moments.mean);
      }

      float shift = call->node->params.norm.uncentred ? 0 : total(shifts) / (float) width;
      float tilt = total(tilts) / (float) width * moments.rstd * moments.rstd;
      FOR_LANES (c, n, width) {
        Vec centred = load_n(dunit + c, n) - shift - tilt * (load_n(x + at + c, n) - moments.mean);
        store_n(dx + at + c, n, centred * moments.rstd + load_or_zero(addend, at + c, n));
      }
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
  pack_vector_or(call->scratch, call, LAYER_NORM_GAIN, 1);
  pack_vector_or(call->scratch + width_of(call->node), call, 2, 0);
  for_each_row(call, normalise_rows);
}

static void
run_layer_norm_grad(const Call *call)
{
  pack_vector_or(call->scratch, call, LAYER_NORM_GRAD_GAIN, 1);
  for_each_row(call, derive_rows);
}

const GraftCpuKernel ISA(layer_norm) = {run_layer_norm, layer_norm_scratch};
const GraftCpuKernel ISA(layer_norm_grad) = {run_layer_norm_grad, layer_norm_scratch};
