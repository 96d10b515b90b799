/* Saves a run's checkpoints and results. A save that fails for want of room or permission does not
 * end the run: the keeper says so, and tries again. It follows a run folder that is renamed, and
 * makes again what is removed. */
#pragma once

#include "runs/run-folder.h"
#include "train/checkpoint/best-checkpoint.h"
#include "train/checkpoint/checkpoint.h"

/* The caller sets the first four, and the rest starts as zeros. */
typedef struct {
  const GraftSetup *setup;
  const GraftChannel *channel;
  const GraftPosition *position;
  GraftClaim *claim;
  GraftRecords records;
  GraftJudge judge;

  int saved_step;     /* −1 for none */
  gint64 saved_at;    /* by the monotonic clock, as is the next */
  gint64 retry_at;    /* 0 unless a checkpoint is owed */
  int failures;       /* in a row */
  gboolean is_behind; /* with the records, and has said so */
} GraftKeeper;

/* Takes up the run folder at the run's position. @rows are its metrics up to there. */
gboolean graft_keeper_open(GraftKeeper *keeper, const GArray *rows, GError **error);
void graft_keeper_clear(GraftKeeper *keeper);

/* TRUE if the run folder has moved. The options and the pictures then have their new paths. */
gboolean graft_keeper_follow(GraftKeeper *keeper);

/* Records a step, and has the judge look at it. */
void graft_keeper_note(GraftKeeper *keeper, const GraftMetric *row);

/* The same for the last of @rows, which are all so far, when it gains its validation loss late. */
gboolean graft_keeper_amend(GraftKeeper *keeper, const GArray *rows, GError **error);

/* Saves a checkpoint if one @is_due, or if it is time for another try. It fails only where trying
 * again is of no use. */
gboolean graft_keeper_save(GraftKeeper *keeper, gboolean is_due, GError **error);

/* Saves the LoRA, and a checkpoint unless the run has @finished. It keeps trying for as long as the
 * unsaved steps took. */
gboolean graft_keeper_conclude(GraftKeeper *keeper, gboolean finished, GError **error);

/* Deletes the checkpoints from @step on, whose adapter has turned out to be ruined. */
void graft_keeper_retract(GraftKeeper *keeper, int step);

/* One try at a checkpoint, for a run that has failed. TRUE if it has any to resume from. */
gboolean graft_keeper_salvage(GraftKeeper *keeper, gboolean is_sound);
