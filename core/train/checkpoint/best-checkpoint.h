/* Draws the conclusions from a run's losses: its best adapter, overtraining, a result that is of no
 * use, and pictures that hurt. */
#pragma once

#include "runs/manifest.h"
#include "train/checkpoint/logger.h"
#include "train/event.h"

/* The caller sets the first three. */
typedef struct {
  const GraftSetup *setup;
  const GraftChannel *channel;
  GraftRecords *records;
  GraftYardstick yardstick;
} GraftJudge;

/* Before the records are opened: settles which of the losses up to @step still count. */
void graft_judge_open(GraftJudge *judge, int step);

/* If the validation loss of @row is the lowest so far, the adapter is saved as the best. */
void graft_judge_note(GraftJudge *judge, const GraftMetric *row);

/* Each fails for an adapter that is of no use: one that changes nothing, and one that is far worse
 * than none. */
gboolean graft_judge_check_not_empty(const GraftJudge *judge, int step, GError **error);
gboolean graft_judge_check_not_ruined(const GraftJudge *judge, GError **error);

void graft_judge_point_out_pictures(const GraftJudge *judge);
