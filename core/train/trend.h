/* Where the validation loss was lowest, and whether it has since turned upwards for good. */
#pragma once

#include <glib.h>

/* It starts as zeros. */
typedef struct {
  float untrained; /* 0 if it was not measured */
  float lowest;
  int best_step; /* 0 until a trained adapter is measured */
  int since;     /* losses before this step were measured otherwise, and do not count */
  int rises;     /* measurements in a row that were clearly above the lowest */
} GraftTrend;

typedef enum {
  GRAFT_TREND_UNREMARKABLE,
  GRAFT_TREND_BEST,
  GRAFT_TREND_OVERTRAINED, /* said once for each turn */
} GraftTrendNews;

GraftTrendNews graft_trend_note(GraftTrend *trend, int step, float validation_loss);
gboolean graft_trend_is_overtrained(const GraftTrend *trend);
