/* Activations and their slopes. Most have the form x·gate(x). */
#pragma once

#include "cuda/kernels/pack.cuh"

struct Activated {
  Pack value, slope;
};

INLINE float
logistic(float x)
{
  return __fdividef(1, 1 + power_of_two(fminf(64, -LOG2_E * x)));
}

/* Near 0 a series keeps the digits that the subtraction would lose. */
INLINE float
precise_tanh(float x)
{
  return x * x < 0.01F ? x * (1 - x * x * (1.0F / 3 - x * x * (2.0F / 15)))
                       : 2 * logistic(2 * x) - 1;
}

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
  } else if (activation == GRAFT_TANH) {
    FOR_PACK (i) {
      y.value[i] = 2 * logistic(2 * x[i]) - 1;
      y.slope[i] = 1 - y.value[i] * y.value[i];
    }
  } else if (activation == GRAFT_SIGMOID) {
    FOR_PACK (i) {
      y.value[i] = logistic(x[i]);
      y.slope[i] = y.value[i] * (1 - y.value[i]);
    }
  } else if (activation == GRAFT_SITU || activation == GRAFT_SOFT_CAP) {
    float cap = activation == GRAFT_SITU ? 4 : 25;

    FOR_PACK (i) {
      float t = precise_tanh(x[i] * (activation == GRAFT_SITU ? 0.25F : 0.04F));
      float gate = activation == GRAFT_SITU ? logistic(x[i]) : 1;

      y.value[i] = cap * t * gate;
      y.slope[i] = (1 - t * t) * gate + y.value[i] * (1 - gate);
    }
  } else if (activation == GRAFT_RELU) {
    FOR_PACK (i) {
      y.value[i] = x[i] < 0 ? 0 : x[i];
      y.slope[i] = x[i] > 0 ? 1 : 0;
    }
  } else if (activation != GRAFT_IDENTITY) { /* the gate is logistic in linear·x + cubic·x³ */
    float linear = activation == GRAFT_SILU         ? 1
                   : activation == GRAFT_QUICK_GELU ? 1.702F
                                                    : 1.59576912F;
    float cubic = activation == GRAFT_TANH_GELU ? 0.0713548163F : 0;

    FOR_PACK (i) {
      float bend = cubic * x[i] * x[i], gate = logistic(x[i] * (linear + bend));

      y.value[i] = x[i] * gate;
      y.slope[i] = gate * (1 + x[i] * (linear + 3 * bend) * (1 - gate));
    }
  }
  return y;
}
