/* All that a run has produced so far: read from its folder, then kept up from its events. */
#pragma once

#include "job/series.h"
#include "runs/loss-trend.h"
#include "runs/stars.h"
#include "train/event.h"

typedef struct {
  int step, index;
  char *prompt;
  char *path;        /* NULL until it is finished */
  GraftImage *image; /* the newest latent preview, until then */
  guint revision;    /* rises with each change */
} GraftSample;

typedef struct {
  GraftSeries loss, smoothed, validation, rate;
  GraftSeries video, action;                 /* the parts of the validation loss, if it has any */
  GraftSeries likeness, similarity, variety; /* of the scores; the second is each step's highest */
  GraftLossTrend trend;                      /* of the validation loss */
  GArray *checkpoints;                       /* steps, rising; only those whose files are kept */
  int kept;                                  /* how many that may be, or 0 for all */
  int best_step;       /* of the LoRA at GRAFT_RUN_BEST, or 0 if there is none */
  GraftScores *scores; /* of the samples, or NULL */
  GraftStars *stars;
  guint saves;         /* rises when these change */
  GPtrArray *samples;  /* GraftSample; they are only ever added or changed */
  double seconds;      /* of all steps so far */
  double step_seconds; /* of recent steps, or 0 */
  double window, mean; /* of the smoothing */
} GraftHistory;

GraftHistory *graft_history_new(const GraftOptions *options);
GraftHistory *graft_history_read(const GraftOptions *options, int last_step);
void graft_history_free(GraftHistory *history);

void graft_history_note(GraftHistory *history, const GraftEvent *event);

/* The newest finished sample of the first prompt that is not after @step, or NULL. */
const GraftSample *graft_history_sample_at(const GraftHistory *history, int step);

/* The same for the step nearest to @step, on either side. Step 0 shows no LoRA, and never counts.
 */
const GraftSample *graft_history_sample_near(const GraftHistory *history, int step);
