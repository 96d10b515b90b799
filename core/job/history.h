/* All that a run has produced so far: read from its folder, then kept up from its events. */
#pragma once

#include "job/series.h"
#include "train/event.h"

typedef struct {
  int step, index;
  char *prompt;
  char *path;        /* NULL until it is finished */
  GraftImage *image; /* the newest sketch, until then */
  guint revision;    /* rises with each change */
} GraftSample;

typedef struct {
  GraftSeries loss, smoothed, validation, rate;
  GArray *checkpoints; /* steps, rising */
  GPtrArray *samples;  /* GraftSample; they are only ever added or changed */
  double step_seconds; /* of recent steps, or 0 */
  double window, mean; /* of the smoothing */
} GraftHistory;

GraftHistory *graft_history_new(const GraftOptions *options);
GraftHistory *graft_history_read(const GraftOptions *options, int last_step);
void graft_history_free(GraftHistory *history);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftHistory, graft_history_free)

void graft_history_note(GraftHistory *history, const GraftEvent *event);

/* The newest finished picture of the first prompt that is not after @step, or NULL. */
const GraftSample *graft_history_picture_at(const GraftHistory *history, int step);
