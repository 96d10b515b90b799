/* Activations and their slopes. Each has the form x·gate(x). */
#pragma once

#include "cuda/kernels/pack.cuh"

struct Activated {
  Pack value, slope;
};

INLINE Activated
apply(const Pack &x, GraftActivation activation)
{
  Activated y = {x, {1, 1, 1, 1, 1, 1, 1, 1}};

  if (activation == GRAFT_GELU) {
    FOR_PACK (i) {
      float gate = 0.5F + 0.5F * erff(0.70710678F * x[i]);

      y.value[i] = x[i] * gate;
      y.slope[i] = gate + x[i] * 0.39894228F * power_of_two(-0.5F * LOG2_E * x[i] * x[i]);
    }
  } else if (activation != GRAFT_IDENTITY) {
    float steepness = activation == GRAFT_SILU ? 1 : 1.702F;

    FOR_PACK (i) {
      float gate = __fdividef(1, 1 + power_of_two(fminf(64, -LOG2_E * steepness * x[i])));

      y.value[i] = x[i] * gate;
      y.slope[i] = gate * (1 + steepness * x[i] * (1 - gate));
    }
  }
  return y;
}
