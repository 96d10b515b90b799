#include "runs/loss-trend.h"

#include <math.h>

#define PATIENCE 3

/* A rise is clear if it gives back this share of what training had gained, and of the loss. */
#define SHARE_OF_GAIN 0.1F
#define SHARE_OF_LOSS 0.001F

/* Training that merely fails to help stays within a few hundredths of the untrained loss. */
#define RUINOUS_FACTOR 1.25F

/* Below this share of the held-out images' loss, the training loss is clearly the better. */
#define GAP 0.8F

#define TRAINING_WINDOW 20 /* steps */

static gboolean
is_lowest(const GraftLossTrend *trend, float loss)
{
  return trend->best_step > 0 ? loss < trend->lowest
                              : trend->untrained == 0 || loss < trend->untrained;
}

static gboolean
has_risen(const GraftLossTrend *trend, float loss)
{
  float lowest = trend->best_step > 0 ? trend->lowest : trend->untrained;

  return lowest > 0 &&
         loss > lowest + MAX(SHARE_OF_GAIN * (trend->untrained - lowest), SHARE_OF_LOSS * lowest);
}

/* A LoRA that has learned its images by heart also fails on others, but not on those. */
static gboolean
is_ruinous(const GraftLossTrend *trend, float loss)
{
  float limit = RUINOUS_FACTOR * trend->untrained;

  return limit > 0 && loss > limit &&
         (trend->no_hold_out || trend->training > MAX(limit, GAP * loss));
}

GraftTrendChange
graft_trend_note(GraftLossTrend *trend, int step, float validation_loss)
{
  GraftLossTrend before = *trend;

  if (!isfinite(validation_loss) || validation_loss == 0 || step < trend->since)
    return GRAFT_TREND_UNREMARKABLE;
  if (step == 0) {
    trend->untrained = validation_loss;
    return GRAFT_TREND_UNREMARKABLE;
  }
  trend->latest = validation_loss;
  trend->rises = has_risen(trend, validation_loss) ? trend->rises + 1 : 0;
  trend->is_ruined = is_ruinous(trend, validation_loss);
  if (is_lowest(trend, validation_loss)) {
    trend->lowest = validation_loss;
    trend->best_step = step;
    return GRAFT_TREND_BEST;
  }
  if (trend->is_ruined && !before.is_ruined)
    return GRAFT_TREND_RUINED;
  return graft_trend_is_overtrained(trend) && !graft_trend_is_overtrained(&before)
           ? GRAFT_TREND_OVERTRAINED
           : GRAFT_TREND_UNREMARKABLE;
}

void
graft_trend_note_training(GraftLossTrend *trend, float loss)
{
  if (!isfinite(loss))
    return;
  trend->averaged = MIN(trend->averaged + 1, TRAINING_WINDOW);
  trend->training += (loss - trend->training) / (float) trend->averaged;
}

gboolean
graft_trend_knows_best(const GraftLossTrend *trend)
{
  return trend->best_step > 0 && !trend->no_hold_out;
}

gboolean
graft_trend_is_overtrained(const GraftLossTrend *trend)
{
  return !trend->no_hold_out && trend->rises >= PATIENCE && !trend->is_ruined;
}
