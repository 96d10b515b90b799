/* Watches a run's losses for its best LoRA, overtraining, a result that is of no use, and outliers
 * among the images. */
#pragma once

#include "runs/manifest.h"
#include "train/checkpoint/logger.h"
#include "train/event.h"

/* The caller sets the first three. */
typedef struct {
  const GraftSetup *setup;
  const GraftChannel *channel;
  GraftLogger *logger;
  GraftValidationId validation_id;
} GraftBestCheckpoint;

/* Before the logs are opened: settles which of the losses up to @step still count. */
void graft_best_checkpoint_open(GraftBestCheckpoint *best, int step);

/* If the validation loss of @row is the lowest so far, the LoRA is saved as the best. */
void graft_best_checkpoint_update(GraftBestCheckpoint *best, const GraftMetric *row);

/* Each fails for a LoRA that is of no use: one that changes nothing, and one that is far worse
 * than none. */
gboolean graft_best_checkpoint_check_not_empty(const GraftBestCheckpoint *best, int step,
                                               GError **error);
gboolean graft_best_checkpoint_check_not_ruined(const GraftBestCheckpoint *best, GError **error);

void graft_best_checkpoint_report_outliers(const GraftBestCheckpoint *best);
