/* Meson compiles this first, to learn whether the compiler works with this system's headers. */
#include "graph/optimizers.h"

extern "C" __global__ void
check(float *x)
{
  *x = expf(*x);
}
