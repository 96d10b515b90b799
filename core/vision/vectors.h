/* Arithmetic on embeddings. */
#pragma once

#include <glib.h>
#include <math.h>

static inline float
graft_dot(const float *a, const float *b, int width)
{
  float sums[8] = {0}; /* apart, so that the loop is vectorised */
  int i = 0;

  for (; i + 8 <= width; i += 8)
    for (int lane = 0; lane < 8; lane++)
      sums[lane] += a[i + lane] * b[i + lane];
  for (; i < width; i++)
    sums[0] += a[i] * b[i];
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

static inline void
graft_accumulate(float *sum, const float *vector, float factor, int width)
{
  for (int i = 0; i < width; i++)
    sum[i] += factor * vector[i];
}

/* To length 1. One that is shorter than @least has no direction, and becomes zero. */
static inline void
graft_normalise(float *vector, int width, float least)
{
  float length = sqrtf(graft_dot(vector, vector, width));

  for (int i = 0; i < width; i++)
    vector[i] = length > least ? vector[i] / length : 0;
}
