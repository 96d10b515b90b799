/* A DoRA's magnitudes mean something only beside the lengths of the weights' rows. The device
 * measures those, since the weights are there. */
#pragma once

#include "runtime/pipeline.h"

void graft_magnitudes_record(const GraftPipeline *pipeline, GraftGraph *graph);

/* Each changes the magnitudes among @values, which the parameter buffer's result slot must hold
 * too: from what training starts from to what it works with, and from that to what ComfyUI takes.
 */
gboolean graft_magnitudes_start(GraftPipeline *pipeline, float *values, GCancellable *cancellable,
                                GError **error);
gboolean graft_magnitudes_rebase(GraftPipeline *pipeline, float *values, GError **error);
