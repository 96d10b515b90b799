/* Traces let anyone replay Graft's work in another framework. docs/formats.md lists their tensors.
 */
#pragma once

#include "train/feeder.h"

/* Call it between the backward pass and the update. */
gboolean graft_trace_step(const char *folder, int step, const GraftBatch *batch, double loss,
                          float loss_scale, GraftPipeline *pipeline, GError **error);

gboolean graft_trace_sample(const char *folder, const GraftModel *model,
                            const GraftOptions *options, const float *noise, const float *latents,
                            GError **error);
