#include "train/trend.h"

#include <math.h>

#define PATIENCE 3

/* A rise is clear if it gives back this share of what training had gained, and of the loss. */
#define SHARE_OF_GAIN 0.1F
#define SHARE_OF_LOSS 0.001F

GraftTrendNews
graft_trend_note(GraftTrend *trend, int step, float validation_loss)
{
  if (!isfinite(validation_loss) || step < trend->since)
    return GRAFT_TREND_UNREMARKABLE;
  if (step == 0) {
    trend->untrained = validation_loss;
    return GRAFT_TREND_UNREMARKABLE;
  }
  if (trend->best_step == 0 || validation_loss < trend->lowest) {
    *trend = (GraftTrend){trend->untrained, validation_loss, step, trend->since, 0};
    return GRAFT_TREND_BEST;
  }

  float margin =
    MAX(SHARE_OF_GAIN * (trend->untrained - trend->lowest), SHARE_OF_LOSS * trend->lowest);
  if (validation_loss > trend->lowest + margin)
    return ++trend->rises == PATIENCE ? GRAFT_TREND_OVERTRAINED : GRAFT_TREND_UNREMARKABLE;
  trend->rises = 0;
  return GRAFT_TREND_UNREMARKABLE;
}

gboolean
graft_trend_is_overtrained(const GraftTrend *trend)
{
  return trend->rises >= PATIENCE;
}
