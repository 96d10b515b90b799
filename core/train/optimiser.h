/* AdamW's settings at each step. The update itself is an operation of the back end. */
#pragma once

#include "train/options.h"
#include "train/pipeline.h"

/* The rate of @step, counted from 1, as the schedules of diffusers give it. */
double graft_learning_rate(const GraftOptions *options, int step);

/* Applies the gradients in the bank, as update number @update, unless @norm comes out not finite.
 * It cannot be cancelled, so the masters are always those of a whole step. */
gboolean graft_optimiser_update(GraftPipeline *pipeline, const GraftOptions *options, int step,
                                int update, float *norm, GError **error);
