/* What the validation loss shows: where it was lowest, whether it has since turned upwards for
 * good, and whether training has done harm. */
#pragma once

#include <glib.h>

/* It starts as zeros, but for the first two. */
typedef struct {
  int since;            /* losses before this step were measured differently, and do not count */
  gboolean no_hold_out; /* no image is held out, so the loss shows the fit and nothing beyond */

  float untrained; /* 0 if it was not measured */
  float lowest, latest;
  int best_step;      /* 0 until a trained LoRA is measured, and is better than none */
  int rises;          /* measurements in a row that were clearly above the lowest */
  float training;     /* a running mean of the training loss */
  int averaged;       /* the steps in that */
  gboolean is_ruined; /* the latest loss is far above the untrained one */
} GraftLossTrend;

typedef enum {
  GRAFT_TREND_UNREMARKABLE,
  GRAFT_TREND_BEST,
  GRAFT_TREND_OVERTRAINED, /* this and the next are said once for each turn */
  GRAFT_TREND_RUINED,
} GraftTrendChange;

GraftTrendChange graft_trend_note(GraftLossTrend *trend, int step, float validation_loss);

/* The training loss tells a ruined LoRA from overtraining. */
void graft_trend_note_training(GraftLossTrend *trend, float loss);

/* Whether the lowest loss says which LoRA is best, rather than which fits most closely. */
gboolean graft_trend_knows_best(const GraftLossTrend *trend);
gboolean graft_trend_is_overtrained(const GraftLossTrend *trend);
