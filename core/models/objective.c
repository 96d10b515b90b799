#include "models/objective.h"

#include <math.h>

#define TIMESTEPS 1000
#define HALVINGS 32

/* The least quantile whose timestep is no lower than @timestep. Timesteps rise with quantiles. */
static double
quantile_of(const GraftObjective *objective, int timestep, gint64 tokens)
{
  double below = 0;

  for (int i = 1; i <= HALVINGS; i++)
    if (objective->noise_level(objective, below + ldexp(1, -i), tokens).timestep < (float) timestep)
      below += ldexp(1, -i);
  return below + ldexp(1, -HALVINGS);
}

GraftNoiseLevel
graft_objective_level_within(const GraftObjective *objective, const GraftTuning *tuning,
                             double quantile, gint64 tokens)
{
  int least = tuning->min_timestep,
      most = tuning->max_timestep > 0 ? tuning->max_timestep : TIMESTEPS;
  double first = least > 0 ? quantile_of(objective, least, tokens) : 0;
  double end = most < TIMESTEPS ? quantile_of(objective, most, tokens) - ldexp(1, -HALVINGS) : 1;

  return objective->noise_level(
    objective, MIN(first + quantile * MAX(end - first, 0), nextafter(1, 0)), tokens);
}
