/* Choices about a model that its files leave open, or get wrong. Zeros leave each to the model. */
#pragma once

#include "base/toggle.h"

typedef enum { GRAFT_PREDICTS_AUTO, GRAFT_PREDICTS_NOISE, GRAFT_PREDICTS_VELOCITY } GraftPrediction;

typedef enum {
  GRAFT_TIMESTEPS_AUTO,
  GRAFT_TIMESTEPS_UNIFORM,
  GRAFT_TIMESTEPS_LOGIT_NORMAL,
  GRAFT_TIMESTEPS_MODE,
} GraftTimesteps;

typedef enum {
  GRAFT_WEIGHTING_NONE,
  GRAFT_WEIGHTING_SIGMA_SQRT,
  GRAFT_WEIGHTING_COSMAP
} GraftWeighting;

/* Numbers that are not above 0 are left to the model too, where that makes sense. */
typedef struct {
  int clip_skip;
  int distilled; /* GraftToggle */

  /* Training's timesteps lie from the first up to the second, of 1000. */
  int min_timestep, max_timestep;

  /* For discrete diffusion. */
  double min_snr;
  int prediction; /* GraftPrediction */
  int zero_snr;   /* GraftToggle */

  /* For flow. */
  int timesteps; /* GraftTimesteps */
  double logit_mean, logit_deviation, mode_scale;
  double shift;
  int dynamic_shift;          /* GraftToggle */
  gboolean shifts_as_sampler; /* where those two are open, and not as the family trains */
  int weighting;              /* GraftWeighting */
} GraftOverrides;

static inline gboolean
graft_shift_is_open(const GraftOverrides *overrides)
{
  return overrides->shift <= 0 && overrides->dynamic_shift == GRAFT_TOGGLE_AUTO;
}
