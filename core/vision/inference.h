/* Networks that only run forward, on the device that the options choose, within its budget. */
#pragma once

#include "runtime/device.h"
#include "runtime/runner.h"

/* The stage of what runs once for each image, beside a main stage that runs for each token. */
#define GRAFT_STAGE_TOWER (GRAFT_MAIN_STAGE + 1)

typedef struct {
  GraftDevice *device;
  GraftRunner *runner;
} GraftInference;

/* It tells @progress of the device's warnings. */
GraftInference *graft_inference_open(const GraftOptions *options, const GraftProgress *progress,
                                     GError **error);
void graft_inference_free(GraftInference *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftInference, graft_inference_free)

/* The root of @network in a new graph, which the next function takes. */
GraftScope graft_inference_record(const GraftInference *self, const GraftNetwork *network);

/* @result, which may be NULL, becomes the fp32 port "result". */
const GraftPlan *graft_inference_plan(GraftInference *self, GraftGraph *graph, GraftTensor *result,
                                      GraftEntry entry, GError **error);

/* Allocates, and offloads the weights that do not fit. @networks ends with NULL. */
gboolean graft_inference_start(GraftInference *self, GraftNetwork *const *networks,
                               const GraftProgress *progress, GError **error);

/* The port "pixels", [1, side, side, 3], in the graph's precision. */
GraftTensor *graft_inference_pixels(GraftGraph *graph, int side);

/* Runs @plan and waits for it. @pixels and @result are NULL where it has no such port. */
gboolean graft_inference_run(GraftInference *self, const GraftPlan *plan,
                             GraftConditions conditions, const float *pixels, float *result,
                             GCancellable *cancellable, GError **error);
