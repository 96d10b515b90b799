/* Saves a run's checkpoints and results. A save that fails for want of room or permission does not
 * end the run: the checkpointer says so, and tries again. It follows a run folder that is renamed,
 * and makes again what is removed. */
#pragma once

#include "runs/run-folder.h"
#include "train/checkpoint/best-checkpoint.h"
#include "train/checkpoint/checkpoint.h"

/* The caller sets the first four, and the rest starts as zeros. It clears the logger at the end. */
typedef struct {
  const GraftSetup *setup;
  const GraftChannel *channel;
  const GraftTrainerState *state;
  GraftRunLock *lock;
  GraftLogger logger;
  GraftBestCheckpoint best;

  int saved_step;     /* −1 for none */
  gint64 saved_at;    /* by the monotonic clock, as is the next */
  gint64 retry_at;    /* 0 unless a checkpoint is owed */
  int failures;       /* in a row */
  gboolean is_behind; /* with the logs, and has said so */
} GraftCheckpointer;

/* Opens the run folder at the run's current step. @rows are its metrics up to there. */
gboolean graft_checkpointer_open(GraftCheckpointer *checkpointer, const GArray *rows,
                                 GError **error);

/* TRUE if the run folder has moved. The options and the images then have their new paths. */
gboolean graft_checkpointer_follow(GraftCheckpointer *checkpointer);

/* Logs a step, and saves the LoRA if it is the best so far. */
void graft_checkpointer_log_step(GraftCheckpointer *checkpointer, const GraftMetric *row);

/* The same for the last of @rows, which are all so far, when it gains its validation loss late. */
gboolean graft_checkpointer_amend_log(GraftCheckpointer *checkpointer, const GArray *rows,
                                      GError **error);

/* Saves a checkpoint if one @is_due, or if it is time for another try. It fails only where trying
 * again is of no use. */
gboolean graft_checkpointer_save(GraftCheckpointer *checkpointer, gboolean is_due, GError **error);

/* Saves the LoRA, and a checkpoint unless the run has @finished. It keeps trying for as long as the
 * unsaved steps took. */
gboolean graft_checkpointer_finish(GraftCheckpointer *checkpointer, gboolean finished,
                                   GError **error);

/* Deletes the checkpoints from @step on, whose LoRA has turned out to be ruined. */
void graft_checkpointer_roll_back(GraftCheckpointer *checkpointer, int step);

/* One try at a checkpoint, for a run that has failed. TRUE if it has any to resume from. */
gboolean graft_checkpointer_salvage(GraftCheckpointer *checkpointer, gboolean is_valid);
