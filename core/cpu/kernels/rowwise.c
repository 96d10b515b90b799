/* Operations that make each row of their result on its own, in one pass over memory. */
#include "cpu/kernels/kernels.h"

/* Defines a kernel by its body, which makes rows @begin to @end of @y, each @channels wide. */
#define ROWWISE(name)                                                                             \
  INLINE void name##_rows(const Call *call, float *y, gint64 channels, gint64 begin, gint64 end); \
  static void name##_task(const void *data, gint64 begin, gint64 end, int thread)                 \
  {                                                                                               \
    const Call *call = data;                                                                      \
    name##_rows(call, call->result, graft_channels(call->node->result), begin, end);              \
  }                                                                                               \
  static void run_##name(const Call *call)                                                        \
  {                                                                                               \
    const GraftTensor *y = call->node->result;                                                    \
    graft_thread_pool_run(call->pool, graft_rows(y), rows_per_run(y), name##_task, call);         \
  }                                                                                               \
  const GraftCpuKernel ISA(name) = {run_##name, NULL};                                            \
  INLINE void name##_rows(const Call *call, float *y, gint64 channels, gint64 begin, gint64 end)

INLINE const float *
input(const Call *call, int index, gint64 at)
{
  return (const float *) call->in[index] + at;
}

INLINE void
add(float *sum, const float *a, const float *b, gint64 count)
{
  FOR_LANES (i, n, count)
    store_n(sum + i, n, load_n(a + i, n) + load_n(b + i, n));
}

ROWWISE(add)
{
  Rows a = rows_of(call, ADD_A), b = rows_of(call, ADD_B);
  Results sum = results_of(call, RESULT);

  for (gint64 row = begin; row < end; row++)
    add(result_at(sum, row), row_at(a, row), row_at(b, row), channels);
}

ROWWISE(zeros)
{
  Results zeros = results_of(call, RESULT);

  for (gint64 row = begin; row < end; row++)
    memset(result_at(zeros, row), 0, channels * sizeof(float));
}

ROWWISE(accumulate)
{
  gint64 at = begin * channels;
  add(y + at, y + at, input(call, ACCUMULATE_X, at), (end - begin) * channels);
}

ROWWISE(modulate)
{
  Rows addends = rows_of(call, MODULATE_ADDEND), xs = rows_of(call, MODULATE_X);
  Broadcast scales = broadcast_of(call, MODULATE_SCALE),
            shifts = broadcast_of(call, MODULATE_SHIFT);
  Results results = results_of(call, RESULT);
  float offset = call->node->params.offset;

  for (gint64 row = begin; row < end; row++) {
    const float *addend = row_at(addends, row), *x = row_at(xs, row),
                *scale = broadcast_at(scales, row), *shift = broadcast_at(shifts, row);

    FOR_LANES (c, n, channels)
      store_n(result_at(results, row) + c, n,
              load_or_zero(addend, c, n) + load_n(x + c, n) * (offset + load_or_zero(scale, c, n)) +
                load_or_zero(shift, c, n));
  }
}

ROWWISE(sum_per_sample)
{
  gint64 tokens = graft_rows(call->node->in[SUM_PER_SAMPLE_X]) / graft_rows(call->node->result);
  Rows xs = rows_of(call, SUM_PER_SAMPLE_X), factors = rows_of(call, SUM_PER_SAMPLE_FACTOR);
  Results sums = results_of(call, RESULT);
  GraftSeam seam = graft_seam_for(call->node->in[SUM_PER_SAMPLE_X], call->node->result);

  for (gint64 i = begin * tokens; i < end * tokens; i++) {
    gint64 row = graft_seam_row(seam, tokens, i / tokens, i % tokens);
    const float *x = row_at(xs, row), *factor = row_at(factors, row);
    float *sum = result_at(sums, i / tokens);

    FOR_LANES (c, n, channels)
      store_n(sum + c, n,
              (i % tokens > 0 ? load_n(sum + c, n) : splat(0)) +
                (factor != NULL ? load_n(factor + c, n) : splat(1)) * load_n(x + c, n));
  }
}

ROWWISE(angles)
{
  const GraftRotary *rotary = &call->node->params.rotary;
  gint64 axes = graft_channels(call->node->in[ANGLES_POSITIONS]);

  for (gint64 axis = 0; axis < axes; y += rotary->channels[axis++]) {
    for (gint64 c = 0; c < rotary->channels[axis]; c += 2) {
      double frequency = pow(rotary->base, (double) -c / rotary->channels[axis]);

      for (gint64 row = begin; row < end; row++) {
        double angle = frequency * *input(call, ANGLES_POSITIONS, row * axes + axis);

        y[row * channels + c] = (float) cos(angle);
        y[row * channels + c + 1] = (float) sin(angle);
      }
    }
  }
}

/* The two steps are constants once this is inlined, which lets the compiler use vectors. */
INLINE void
rotate_head(float *y, const float *x, const float *angles, gint64 pairs, float sign, gint64 step,
            gint64 apart)
{
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (gint64 i = 0; i < pairs; i++) {
    float cosine = angles[2 * i], sine = sign * angles[2 * i + 1];
    float first = x[i * step], second = x[i * step + apart];

    y[i * step] = first * cosine - second * sine;
    y[i * step + apart] = second * cosine + first * sine;
  }
}

ROWWISE(rotate)
{
  gint64 size = graft_channels(call->node->in[ROTATE_ANGLES]);
  float sign = call->node->params.rotate.backward ? -1 : 1;

  for (gint64 at = begin * channels; at < end * channels; at += size) {
    const float *angles = input(call, ROTATE_ANGLES, at / channels * size);

    if (call->node->params.rotate.halves)
      rotate_head(y + at, input(call, ROTATE_X, at), angles, size / 2, sign, 1, size / 2);
    else
      rotate_head(y + at, input(call, ROTATE_X, at), angles, size / 2, sign, 2, 1);
  }
}

ROWWISE(upsample)
{
  const gint64 *small = call->node->in[UPSAMPLE_X]->shape.dims,
               *large = call->node->result->shape.dims;

  for (gint64 pixel = begin; pixel < end; pixel++) {
    gint64 sample = pixel / (large[1] * large[2]), row = pixel / large[2] % large[1];
    gint64 source = (sample * small[1] + row / 2) * small[2] + pixel % large[2] / 2;

    memcpy(y + pixel * channels, input(call, UPSAMPLE_X, source * channels),
           channels * sizeof(float));
  }
}

ROWWISE(upsample_grad)
{
  const gint64 *large = call->node->in[UPSAMPLE_GRAD_DY]->shape.dims,
               *small = call->node->result->shape.dims;

  Rows dy = rows_of(call, UPSAMPLE_GRAD_DY);
  Results sums = results_of(call, RESULT);

  for (gint64 pixel = begin; pixel < end; pixel++) {
    gint64 sample = pixel / (small[1] * small[2]);
    gint64 top = pixel / small[2] % small[1] * 2, left = pixel % small[2] * 2;
    float *sum = memset(result_at(sums, pixel), 0, channels * sizeof(float));

    for (gint64 row = top; row < MIN(top + 2, large[1]); row++)
      for (gint64 column = left; column < MIN(left + 2, large[2]); column++)
        add(sum, sum, row_at(dy, (sample * large[1] + row) * large[2] + column), channels);
  }
}

ROWWISE(embed)
{
  const gint32 *ids = call->in[EMBED_IDS];
  gint64 vocabulary = graft_rows(call->node->in[EMBED_TOKENS]),
         length = graft_tokens(call->node->result);

  for (gint64 row = begin; row < end; row++) {
    Stored token =
      stored_at(stored_input(call, EMBED_TOKENS, channels), CLAMP(ids[row], 0, vocabulary - 1), 0);
    pack(y + row * channels, 0, token, 1, channels);
    FOR_LANES (c, n, call->in[EMBED_POSITIONS] != NULL ? channels : 0) {
      float place[LANES];

      pack(place, 0, stored_at(stored_input(call, EMBED_POSITIONS, channels), row % length, c), 1,
           n);
      add(y + row * channels + c, y + row * channels + c, place, n);
    }
  }
}

/* An angle near 1,000 magnifies every rounding, so each falls where the reference's does. */
ROWWISE(sinusoid)
{
  gint64 half = channels / 2;

  for (gint64 row = begin; row < end; row++) {
    for (gint64 i = 0; i < half; i++) {
      float exponent = (float) -log(10000) * (float) i / (float) half;
      float angle = *input(call, SINUSOID_TIMES, row) * expf(exponent);

      y[row * channels + i] = cosf(angle);
      y[row * channels + half + i] = sinf(angle);
    }
  }
}
