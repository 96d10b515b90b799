/* A DoRA's magnitudes mean something only beside the norms of the weights' rows. The device
 * measures those, since the weights are there. */
#pragma once

#include "runtime/pipeline.h"

void graft_magnitudes_record(const GraftPipeline *pipeline, GraftGraph *graph);

/* Once the pipeline has started: turns the LoRA's initial magnitudes, if it has any, into those
 * that training works with. */
gboolean graft_magnitudes_start(GraftPipeline *pipeline, GCancellable *cancellable, GError **error);

/* Turns those among @values, which the device must hold too, into what ComfyUI takes. */
gboolean graft_magnitudes_rebase(GraftPipeline *pipeline, float *values, GError **error);
