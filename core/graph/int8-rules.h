/* The arithmetic of graph/int8.h. The CPU and the GPU both compile this. */
#pragma once

#include "graph/vocabulary.h"

#include <math.h>

/* Values that share a step. The sum of their codes' products is below 2²², and so exact in fp32. */
#define GRAFT_INT8_GROUP 256

/* A line is padded with zeros to a multiple of this. */
#define GRAFT_INT8_SPAN 64

/* How many values are mixed with one another, in a @group of a padded line of @depth. */
GRAFT_ANYWHERE int
graft_int8_span(int depth, int group)
{
  return depth / GRAFT_INT8_GROUP > group ? GRAFT_INT8_GROUP : GRAFT_INT8_SPAN;
}

/* The mixing would gather what all values have in common into one. With these signs, which are a
 * bent function of the @position in a group, it spreads that evenly too. */
GRAFT_ANYWHERE float
graft_int8_sign(unsigned position)
{
  unsigned pairs = position & position >> 1;
  return (pairs ^ pairs >> 2 ^ pairs >> 4 ^ pairs >> 6) & 1 ? -1.0F : 1.0F;
}

GRAFT_ANYWHERE void
graft_int8_butterfly(float *low, float *high)
{
  float sum = *low + *high;

  *high = *low - *high;
  *low = sum;
}

/* What is not a number must reach the result, where the loss scale looks for it. */
GRAFT_ANYWHERE float
graft_int8_magnitude(float value)
{
  return isnan(value) ? INFINITY : fabsf(value);
}

/* From values to codes, in a group with this @largest magnitude. */
GRAFT_ANYWHERE float
graft_int8_gain(float largest)
{
  return largest > 0x1p-100F ? 127 / largest : 0;
}

/* And back. Mixing both operands multiplies their product by the span, which one must take out. */
GRAFT_ANYWHERE float
graft_int8_step(float largest, int divisor)
{
  return largest / (float) (127 * divisor);
}
