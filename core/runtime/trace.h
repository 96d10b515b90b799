/* Writes the tensors of a step or a sample, so that another framework can replay the work. */
#pragma once

#include "runtime/batch.h"
#include "runtime/sample-spec.h"

/* After the backward pass, and before the update. */
gboolean graft_trace_step(const char *folder, int step, const GraftBatch *batch, double loss,
                          float loss_scale, GraftPipeline *pipeline, GError **error);

/* The first sample of @batch has been denoised. */
gboolean graft_trace_sample(const char *folder, const GraftModel *model,
                            const GraftOptions *options, const GraftSampleSpec *spec,
                            const GraftBatch *batch, const GraftImage *image, GError **error);
