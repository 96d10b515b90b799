/* One run folder as the window knows it, whether it waits, trains or is long over. It lives in the
 * main loop, and emits "changed" whenever anything here may have. It emits "cell" with each event
 * about a request of the test bench. */
#pragma once

#include "job/history.h"
#include "job/modality.h"
#include "job/watch.h"

typedef enum {
  GRAFT_RUN_QUEUED,
  GRAFT_RUN_RUNNING,
  GRAFT_RUN_PAUSED,
  GRAFT_RUN_STOPPED,
  GRAFT_RUN_INTERRUPTED, /* the program ended while it ran */
  GRAFT_RUN_FINISHED,
  GRAFT_RUN_FAILED,
  GRAFT_N_RUN_STATES,
} GraftRunState;

#define GRAFT_TYPE_RUN (graft_run_get_type())
G_DECLARE_FINAL_TYPE(GraftRun, graft_run, GRAFT, RUN, GObject)

/* Others may read these, and only the run writes them. */
struct _GraftRun {
  GObject parent;
  GraftOptions *options;
  GraftRunState state;
  gboolean begun;  /* its folder is its own, so starting means resuming */
  gboolean edited; /* since its folder's preset was written */
  guint revision;  /* rises when the user changes its options or its title */
  char *title;     /* that the user gave it, or NULL */
  gint64 date;     /* when its state last changed, in Unix time; 0 if unknown */
  double estimate; /* seconds that it needs, while it waits; 0 until tried, and −1 if that failed */
  gboolean hides_overtraining; /* the user has dismissed that warning */
  const GraftModality *modality;
  int step;
  char *error;        /* why it failed */
  char *thumbnail;    /* its newest sample, or NULL */
  GPtrArray *notices; /* oldest first, and each only once */
  char *save_error;   /* why the last checkpoint could not be saved, or NULL */
  guint loss_updates; /* rises when the loss of each image has been saved again */

  GraftHistory *history; /* empty until graft_run_read_history() is done */
  guint history_serial;  /* rises when another history replaces it */

  /* While it runs. */
  GraftEvent *progress; /* the newest, or NULL */
  GraftForecast forecast;
  gboolean saving;      /* a checkpoint */
  GraftRunState ending; /* what it is about to become: GRAFT_RUN_RUNNING unless it was halted */

  GraftWatch *watch;
  GCancellable *reading;
};

GraftRun *graft_run_new(const GraftOptions *options);

/* The run in @folder, whoever started it. */
GraftRun *graft_run_open(const char *folder, GError **error);

/* For the list of projects. */
json_t *graft_run_to_json(const GraftRun *run);
GraftRun *graft_run_from_json(const json_t *record);

/* The images that the samples of an edit start from, as far as they are on disk. */
GStrv graft_run_list_references(const GraftRun *run);

gboolean graft_run_can_sample(const GraftRun *run);

gboolean graft_run_star_checkpoint(GraftRun *run, int step, gboolean on, GError **error);
gboolean graft_run_star_image(GraftRun *run, const char *path, gboolean on, GError **error);

/* A file or folder that the run needs and that is not where it was, or NULL. It may be the run
 * folder itself. */
char *graft_run_find_missing(const GraftRun *run);

/* Takes what was at @missing to be at @found, along with all that has moved with it. The run must
 * not be training. */
gboolean graft_run_locate(GraftRun *run, const char *missing, const char *found, GError **error);

void graft_run_read_history(GraftRun *run);

/* What it trains with. Once it has begun, that includes what was decided for the options on auto.
 */
GraftOptions *graft_run_read_settings(const GraftRun *run);

/* The run must not be training. It takes @options when it next starts. */
void graft_run_edit(GraftRun *run, const GraftOptions *options);
gboolean graft_run_can_edit(const GraftRun *run);
gboolean graft_run_can_change(const GraftRun *run, const GraftOption *option);

/* An empty @title restores the usual one. No file changes its name. */
void graft_run_rename(GraftRun *run, const char *title);
void graft_run_dismiss_notices(GraftRun *run);
void graft_run_dismiss_overtraining(GraftRun *run);

/* For the queue alone. */
void graft_run_requeue(GraftRun *run, int more_steps);
void graft_run_start(GraftRun *run);

/* Saves a checkpoint and lets go of the model. @ending is GRAFT_RUN_PAUSED or GRAFT_RUN_STOPPED. */
void graft_run_halt(GraftRun *run, GraftRunState ending);

void graft_run_command(GraftRun *run, GraftCommandKind kind);
gboolean graft_run_set_prompts(GraftRun *run, const char *prompts, GError **error);

/* The user's title, or else the LoRA's name, and its folder's where that says more. */
char *graft_run_title(const GraftRun *run);
const char *graft_run_state_title(GraftRunState state);
