/* One step of training: its batches, and the update. */
#pragma once

#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/logger.h"
#include "train/distributed/all-reduce.h"

/* All zeros at first, but for the crew and its reducer where there are several replicas. */
typedef struct {
  GraftCrew *crew;
  GraftReducer *reducer;

  GraftSetup *setup;
  GCancellable *cancellable;
  GraftEncoder *encoder;
  GraftFeeder *feeder;
  GraftFeeder *class_feeder; /* or NULL */

  /* Each has a row for every batch of a step, and then one for each of its class batches. */
  float *losses; /* [rows, batch size]: the device fills them in as it goes */
  GraftSighting *sightings;
  int *counts; /* of this replica's samples */
} GraftStepper;

/* Encodes the run's own pictures for the steps after @step. */
gboolean graft_stepper_open(GraftStepper *stepper, GraftSetup *setup, int step,
                            const GraftProgress *progress, GError **error);
/* The same for the class pictures, if there are any. Some may have to be drawn first. */
gboolean graft_stepper_open_prior(GraftStepper *stepper, int step, const GraftProgress *progress,
                                  GError **error);
void graft_stepper_clear(GraftStepper *stepper);

/* Finds the loss of an earlier @step's batches with the adapter as it is now. It changes nothing.
 */
gboolean graft_stepper_revisit(GraftStepper *stepper, int step, double *loss, GError **error);

/* Moves @position on, and fills the step's @row and any @records with what all replicas saw. Until
 * the update, all that a step changes is the gradients, which the next one clears. */
gboolean graft_stepper_step(GraftStepper *stepper, GraftPosition *position, GraftRecords *records,
                            GraftMetric *row, GError **error);
