/* The learning rate of each step: the warm-up and the schedule, as diffusers has them. */
#pragma once

#include "options/options.h"

/* More steps stretch a falling schedule, so that the rate would leap. It rises from the @share of
 * the new schedule that it had at @step instead. Zeros if the run was never stretched. */
typedef struct {
  int step;
  double share;
} GraftRamp;

/* What becomes of the base @rate at @step, which counts from 1. */
double graft_lr_at(GraftRamp ramp, const GraftOptions *options, double rate, int step);

/* For a run that had @former_steps until @step, and has those of @options from there on. */
void graft_lr_stretch(GraftRamp *ramp, const GraftOptions *options, int former_steps, int step);
