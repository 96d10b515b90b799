/* Activations and their slopes. Most have the form x·gate(x). */
#pragma once

#include "cpu/kernels/vector.h"
#include "graph/node.h"

typedef struct {
  Vec value, slope;
} Activated;

INLINE Vec
logistic(Vec x)
{
  return 1 / (1 + power_of_two(-maximum(splat(-64), x * (float) M_LOG2E)));
}

/* The gate is the logistic function of linear·x + cubic·x³. */
INLINE Activated
logistic_gate(Vec x, float linear, float cubic)
{
  Vec gate = logistic(x * (linear + cubic * x * x));
  return (Activated){x * gate, gate * (1 + x * (linear + 3 * cubic * x * x) * (1 - gate))};
}

INLINE Activated
hyperbolic_tangent(Vec x)
{
  Vec y = 2 * logistic(2 * x) - 1;
  return (Activated){y, 1 - y * y};
}

INLINE Activated
sigmoid(Vec x)
{
  Vec y = logistic(x);
  return (Activated){y, y * (1 - y)};
}

/* cap·tanh(x / cap). Near 0 a series keeps the digits that the subtraction would lose. */
INLINE Activated
soft_cap(Vec x, float cap)
{
  Vec t = x * (1 / cap), square = t * t;
  Vec y = choose(square < 0.01F, t * (1 - square * (1.0F / 3 - square * (2.0F / 15))),
                 hyperbolic_tangent(t).value);

  return (Activated){cap * y, 1 - y * y};
}

INLINE Activated
situ(Vec x)
{
  Activated capped = soft_cap(x, 4), gate = sigmoid(x);
  return (Activated){capped.value * gate.value,
                     capped.slope * gate.value + capped.value * gate.slope};
}

/* The normal distribution's tail by Abramowitz and Stegun's formula 26.2.17, good to 7.5e-8. */
INLINE Activated
normal_gate(Vec x)
{
  Vec density = 0.39894228F * power_of_two(x * x * (float) (-0.5 * M_LOG2E));
  Vec t = 1 / (1 + 0.2316419F * maximum(-x, x));
  Vec tail = density * t *
             (0.319381530F +
              t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  Vec gate = choose(x > 0, 1 - tail, tail);

  return (Activated){x * gate, gate + x * density};
}

INLINE Activated
activate(Vec x, GraftActivation activation)
{
  switch (activation) {
  case GRAFT_SILU:
    return logistic_gate(x, 1, 0);
  case GRAFT_QUICK_GELU:
    return logistic_gate(x, 1.702F, 0);
  case GRAFT_TANH_GELU: /* 2√(2/π), and 0.044715 times that */
    return logistic_gate(x, 1.59576912F, 0.0713548163F);
  case GRAFT_TANH:
    return hyperbolic_tangent(x);
  case GRAFT_SIGMOID:
    return sigmoid(x);
  case GRAFT_SITU:
    return situ(x);
  case GRAFT_SOFT_CAP:
    return soft_cap(x, 25);
  case GRAFT_RELU: /* a NaN passes */
    return (Activated){choose(x < 0, splat(0), x), choose(x > 0, splat(1), splat(0))};
  case GRAFT_GELU:
    return normal_gate(x);
  default:
    return (Activated){x, splat(1)};
  }
}
