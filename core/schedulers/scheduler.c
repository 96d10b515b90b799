#include "schedulers/scheduler.h"

#include <math.h>

#define HALVINGS 32

/* The least quantile whose timestep is no lower than @timestep. Timesteps rise with quantiles. */
static double
quantile_of(const GraftScheduler *scheduler, int timestep, gint64 tokens)
{
  double below = 0;

  for (int i = 1; i <= HALVINGS; i++)
    if (scheduler->noise_level(scheduler, below + ldexp(1, -i), tokens).timestep < (float) timestep)
      below += ldexp(1, -i);
  return below + ldexp(1, -HALVINGS);
}

GraftNoiseLevel
graft_scheduler_level_within(const GraftScheduler *scheduler, const GraftOverrides *overrides,
                             double quantile, gint64 tokens)
{
  int least = overrides->min_timestep,
      most = overrides->max_timestep > 0 ? overrides->max_timestep : GRAFT_N_TIMESTEPS;
  double first = least > 0 ? quantile_of(scheduler, least, tokens) : 0;
  double end =
    most < GRAFT_N_TIMESTEPS ? quantile_of(scheduler, most, tokens) - ldexp(1, -HALVINGS) : 1;

  return scheduler->noise_level(
    scheduler, MIN(first + quantile * MAX(end - first, 0), nextafter(1, 0)), tokens);
}

void
graft_scheduler_step(GraftSamplerStep step, float *x, const float *prediction, float *memory,
                     gsize count)
{
  float *clean = memory, *previous = memory + count, *start = memory + 2 * count;
  const float *mixture = step.corrected_from_cleans;

  for (gsize i = 0; i < count; i++) {
    float earlier = previous[i];

    previous[i] = clean[i];
    clean[i] = step.clean_from_x * x[i] + step.clean_from_prediction * prediction[i];
    start[i] = step.corrects ? step.corrected_from_start * start[i] + mixture[0] * clean[i] +
                                 mixture[1] * previous[i] + mixture[2] * earlier
                             : x[i];
    x[i] = step.from_x * start[i] + step.from_clean * clean[i] + step.from_previous * previous[i];
  }
}
