/* The optimizer's settings at each step, and the loss scale. The update itself is an operation of
 * the back end. */
#pragma once

#include "runtime/pipeline.h"
#include "train/lr-scheduler.h"

/* All that the optimizer remembers outside the parameter buffer. */
typedef struct {
  int updates; /* fewer than the steps, if some had gradients that were not finite */

  /* In fp16 the loss is multiplied by 2^scale_exponent, or small gradients would vanish. An
   * overflow halves that, and a long run of finite steps doubles it. */
  int scale_exponent;
  int growth_tracker;

  GraftRamp ramp;
  float estimate; /* the step size found by the last update, which multiplies the rate; or 1 */
} GraftOptimizer;

/* Settles the rates, and whatever else of the optimizer's was left on auto. */
void graft_optimizer_resolve(GraftOptions *options, double model_rate);

GraftOptimizer graft_optimizer_start(GraftDataType precision);
float graft_optimizer_loss_scale(const GraftOptimizer *optimizer);

/* What the metrics show after the update of @step. */
float graft_optimizer_rate(const GraftOptimizer *optimizer, const GraftOptions *options, int step);

/* Applies the gradients in the parameter buffer, unless their @norm comes out not finite. The first
 * only queues that, and the second waits for the device. Neither can be cancelled, so the masters
 * are always those of a whole step. */
gboolean graft_optimizer_begin_update(GraftOptimizer *optimizer, GraftPipeline *pipeline,
                                      const GraftOptions *options, int step, float *norm,
                                      GError **error);
gboolean graft_optimizer_end_update(GraftOptimizer *optimizer, GraftPipeline *pipeline, float *norm,
                                    GError **error);

/* Follows an update with the @loss of its step. TRUE if the gradients were sound, or overflowed
 * only because of the loss scale. */
gboolean graft_optimizer_update_scale(GraftOptimizer *optimizer, GraftDataType precision,
                                      double loss, float norm);
