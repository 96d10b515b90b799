/* UniPC (Zhao et al., 2023) of second order for flow, as coefficients. It integrates the estimate
 * of the clean latents over λ = log((1 − σ) / σ), with B(h) = e⁻ʰ − 1. */
#include "schedulers/scheduler.h"

#include <math.h>

typedef struct {
  int count;
  double shift;
  double first, end; /* of the levels, before they are shifted */
} Schedule;

/* Evenly spaced from the first towards the end, shifted, and then 0. A level of 1 is lowered so
 * that its λ is finite. */
static double
exact_sigma(Schedule schedule, int index)
{
  double even = index * ((schedule.end - schedule.first) / schedule.count) + schedule.first;

  if (index == schedule.count)
    return 0;
  return schedule.shift * even / (1 + (schedule.shift - 1) * even) - (even == 1 ? 1e-6 : 0);
}

/* Schedulers keep their table in fp32, where the first 1 − σ is coarse. */
static double
sigma_at(Schedule schedule, int index)
{
  return (float) exact_sigma(schedule, index);
}

static double
lambda_at(Schedule schedule, int index)
{
  return log(1 / sigma_at(schedule, index) - 1);
}

/* From one level to the next: x ← kept·x + gained·(a mean of the clean estimates). */
typedef struct {
  double kept, gained;
  double length; /* h, in λ */
  double back;   /* where the level before lies, in lengths; 0 at first order */
} Interval;

static Interval
interval_at(Schedule schedule, int index)
{
  double kept = sigma_at(schedule, index + 1) / sigma_at(schedule, index);
  Interval interval = {kept, .gained = 1 - kept};

  if (index > 0 && index + 1 < schedule.count) {
    interval.length = lambda_at(schedule, index + 1) - lambda_at(schedule, index);
    interval.back = (lambda_at(schedule, index - 1) - lambda_at(schedule, index)) / interval.length;
  }
  return interval;
}

/* The weights of the estimates at the end and before the start match two moments of e^λ. */
static void
add_corrector(GraftSamplerStep *step, Interval interval)
{
  double end = 0.5, before = 0;

  if (interval.back != 0) {
    double decay = expm1(-interval.length), first = -decay / interval.length - 1;
    double moments[] = {first / decay, (-2 * first / interval.length - 1) / decay};
    double slope = (moments[0] - moments[1]) / (1 - interval.back);

    end = moments[0] - slope;
    before = slope / interval.back;
  }
  step->corrects = TRUE;
  step->corrected_from_start = (float) interval.kept;
  step->corrected_from_cleans[0] = (float) (interval.gained * end);
  step->corrected_from_cleans[1] = (float) (interval.gained * (1 - end - before));
  step->corrected_from_cleans[2] = (float) (interval.gained * before);
}

GraftSamplerStep
graft_unipc_step(int index, int count, double shift, double first, double end)
{
  Schedule schedule = {count, shift, first, end};
  Interval interval = interval_at(schedule, index);
  double before = interval.back != 0 ? 0.5 / interval.back : 0;
  GraftSamplerStep step = {
    .timestep = (float) floor(exact_sigma(schedule, index) * GRAFT_N_TIMESTEPS),
    .clean_from_x = 1,
    .clean_from_prediction = (float) -sigma_at(schedule, index),
    .from_x = (float) interval.kept,
    .from_clean = (float) (interval.gained * (1 - before)),
    .from_previous = (float) (interval.gained * before),
  };

  if (index > 0)
    add_corrector(&step, interval_at(schedule, index - 1));
  return step;
}
