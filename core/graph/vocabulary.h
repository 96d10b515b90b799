/* What graphs share with GPU kernels, which cannot include GLib. */
#pragma once

typedef enum {
  GRAFT_F32,
  GRAFT_F16,
  GRAFT_BF16,
  GRAFT_I32,
  /* Two kinds of fp8. Only frozen weights have them, and no kernel sees them. */
  GRAFT_E4M3,
  GRAFT_E5M2,
} GraftDataType;

typedef enum {
  GRAFT_IDENTITY,
  GRAFT_SILU,
  GRAFT_GELU, /* the exact one, with erf */
  GRAFT_QUICK_GELU,
  GRAFT_TANH_GELU,
  GRAFT_TANH,
} GraftActivation;

#define GRAFT_MAX_AXES 4

/* Rotary positions (Su et al., 2021). Each axis of a token's position turns its own run of a head's
 * channels, pair i of n by position / base^(i / n). */
typedef struct {
  int channels[GRAFT_MAX_AXES]; /* 0 after the last axis */
  double base;
} GraftRotary;

/* Data, not part of a plan. A norm that is not finite makes the update do nothing. */
typedef struct {
  float learning_rate, epsilon, weight_decay;
  float first_rate, second_rate; /* 1 − beta, which a float holds far better than beta */
  float max_norm;                /* 0: no clipping */
  float first_correction, second_correction; /* 1 − beta^updates */
  float unscale;                             /* 1 / the loss scale, which the gradients carry */
} GraftAdamSettings;
