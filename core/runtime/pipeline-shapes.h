/* Plans a kind of work for many shapes. A run needs a plan for each, but its forecast needs only
 * those that could set a maximum, and planning is most of what a forecast costs. */
#pragma once

#include "runtime/pipeline.h"

/* Puts the GraftWork with the most tokens first. */
void graft_works_sort(GArray *works, const GraftModel *model);

/* Plans sorted @works, or with pipeline->only_forecasts, as many of them as it must. */
gboolean graft_pipeline_plan_all(GraftPipeline *pipeline, const GArray *works,
                                 GCancellable *cancellable, GError **error);

/* The RAM that the plans which were left out would take. */
guint64 graft_pipeline_omitted_bytes(const GraftPipeline *pipeline);
