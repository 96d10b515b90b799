#include "base/quantile.h"

#include <stdlib.h>

static int
compare_floats(const void *a, const void *b)
{
  return (*(const float *) a > *(const float *) b) - (*(const float *) a < *(const float *) b);
}

float
graft_quantile(float *values, gsize count, double share)
{
  qsort(values, count, sizeof(float), compare_floats);
  return values[MIN((gsize) (share * (double) count), count - 1)];
}
