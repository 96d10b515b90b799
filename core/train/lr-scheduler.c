#include "train/lr-scheduler.h"

#include <math.h>

#define RAMP_SHARE 0.1      /* of the steps that are left */
#define POLYNOMIAL_END 1e-7 /* diffusers' default */

static double
scheduled(const GraftOptions *options, double rate, int step)
{
  double done = step - 1, end = MIN(rate, POLYNOMIAL_END),
         along = (done - options->warmup) / MAX(options->steps - options->warmup, 1);

  if (done < options->warmup)
    return rate * done / options->warmup;
  switch (options->schedule) {
  case GRAFT_LR_LINEAR:
    return rate * (1 - along);
  case GRAFT_LR_COSINE:
    return rate * (1 + cos(G_PI * along)) / 2;
  case GRAFT_LR_COSINE_RESTARTS:
    return rate * (1 + cos(G_PI * fmod(options->cycles * along, 1))) / 2;
  case GRAFT_LR_POLYNOMIAL:
    return (rate - end) * pow(1 - along, options->power) + end;
  default:
    return rate;
  }
}

double
graft_lr_at(GraftRamp ramp, const GraftOptions *options, double rate, int step)
{
  double along = (step - ramp.step) / MAX(RAMP_SHARE * (options->steps - ramp.step), 1);

  return scheduled(options, rate, step) *
         (ramp.step > 0 && along < 1 ? ramp.share + (1 - ramp.share) * along : 1);
}

void
graft_lr_stretch(GraftRamp *ramp, const GraftOptions *options, int former_steps, int step)
{
  GraftOptions former = *options;

  if (former_steps == options->steps)
    return;
  former.steps = former_steps;

  double had = graft_lr_at(*ramp, &former, 1, step), due = scheduled(options, 1, step);
  *ramp = had < due ? (GraftRamp){step, had / due} : (GraftRamp){0};
}
