/* One step of training: its batches, and the update. */
#pragma once

#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/logger.h"
#include "train/distributed/all-reduce.h"

/* All zeros at first, but for the process group and the all-reduce of several replicas. */
typedef struct {
  GraftProcessGroup *group;
  GraftAllReduce *all_reduce;

  GraftSetup *setup;
  GCancellable *cancellable;
  GraftEncodeCache *cache;
  GraftDataLoader *loader;
  GraftDataLoader *class_loader; /* or NULL */

  /* Each has a row for every batch of a step, and then one for each of its class batches. */
  float *losses; /* [rows, batch size]: the device fills them in as it goes */
  GraftSeenItem *seen_items;
  int *counts; /* of this replica's samples */
} GraftTrainStep;

/* Encodes the run's own images for the steps after @step. */
gboolean graft_train_step_open(GraftTrainStep *train_step, GraftSetup *setup, int step,
                               const GraftProgress *progress, GError **error);
/* The same for the regularisation images, if any. Some may have to be generated first. */
gboolean graft_train_step_open_regularisation(GraftTrainStep *train_step, int step,
                                              const GraftProgress *progress, GError **error);
void graft_train_step_clear(GraftTrainStep *train_step);

/* Finds the loss of an earlier @step's batches with the LoRA as it is now. It changes nothing. */
gboolean graft_train_step_measure_again(GraftTrainStep *train_step, int step, double *loss,
                                        GError **error);

/* Moves @state on, and fills the step's @row and any @logger with what all replicas saw. Until
 * the update, all that a step changes is the gradients, which the next one clears. */
gboolean graft_train_step_run(GraftTrainStep *train_step, GraftTrainerState *state,
                              GraftLogger *logger, GraftMetric *row, GError **error);
