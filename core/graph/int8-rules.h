/* The layout and the arithmetic of graph/int8.h. The CPU and the GPU both compile this. */
#pragma once

#include "graph/vocabulary.h"

#include <math.h>

/* A row of GRAFT_INT8_ROWS is its codes, padded with zeros to its depth, and then its step in fp32.
 * The step has room enough to keep every row on the sectors that a GPU reads. */
#define GRAFT_INT8_GRAIN 64
#define GRAFT_INT8_TRAILER 32
#define GRAFT_INT8_LONGEST_SPAN 256

GRAFT_ANYWHERE int64_t
graft_int8_depth(int64_t columns)
{
  return (columns + GRAFT_INT8_GRAIN - 1) / GRAFT_INT8_GRAIN * GRAFT_INT8_GRAIN;
}

GRAFT_ANYWHERE int64_t
graft_int8_pitch(int64_t columns)
{
  return graft_int8_depth(columns) + GRAFT_INT8_TRAILER;
}

/* How many values are rotated together: a power of 4 that divides the @columns. */
GRAFT_ANYWHERE int
graft_int8_span(int64_t columns)
{
  return columns % GRAFT_INT8_LONGEST_SPAN == 0 ? GRAFT_INT8_LONGEST_SPAN
         : columns % 64 == 0                    ? 64
         : columns % 16 == 0                    ? 16
                                                : 4;
}

/* One result of the regular Hadamard matrix of order 4, which is −1 on its antidiagonal. A rotation
 * is its Kronecker power, so it takes values that are 1, 4, 16 and 64 apart in turn. */
GRAFT_ANYWHERE float
graft_int8_butterfly(float own, float opposite, float sum_of_others)
{
  return (own - opposite) + sum_of_others;
}

GRAFT_ANYWHERE void
graft_int8_rotate_four(float *a, float *b, float *c, float *d)
{
  float outer = *a + *d, inner = *b + *c, first = *a, second = *b;

  *a = graft_int8_butterfly(*a, *d, inner);
  *b = graft_int8_butterfly(*b, *c, outer);
  *c = graft_int8_butterfly(*c, second, outer);
  *d = graft_int8_butterfly(*d, first, inner);
}

/* What is not a number must reach the result, where the loss scale looks for it. */
GRAFT_ANYWHERE float
graft_int8_magnitude(float value)
{
  return isnan(value) ? INFINITY : fabsf(value);
}

/* From values to codes, in a row with this @largest magnitude. */
GRAFT_ANYWHERE float
graft_int8_gain(float largest)
{
  return largest > 0x1p-100F ? 127 / largest : 0;
}

/* And back. Rotating twice multiplies by the span, which is the @divisor of a weight. So a weight
 * is its step times its rotated codes. */
GRAFT_ANYWHERE float
graft_int8_step(float largest, int divisor)
{
  return largest / (float) (127 * divisor);
}
