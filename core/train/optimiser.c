#include "train/optimiser.h"

#include <math.h>

double
graft_learning_rate(const GraftOptions *options, int step)
{
  double done = step - 1,
         along = (done - options->warmup) / MAX(options->steps - options->warmup, 1);

  if (done < options->warmup)
    return options->learning_rate * done / options->warmup;
  if (options->schedule == GRAFT_SCHEDULE_LINEAR)
    return options->learning_rate * (1 - along);
  if (options->schedule == GRAFT_SCHEDULE_COSINE)
    return options->learning_rate * (1 + cos(G_PI * along)) / 2;
  return options->learning_rate;
}

gboolean
graft_optimiser_update(GraftPipeline *pipeline, const GraftOptions *options, int step, int update,
                       float *norm, GError **error)
{
  GraftAdamSettings settings = {
    .learning_rate = (float) graft_learning_rate(options, step),
    .epsilon = (float) options->epsilon,
    .weight_decay = (float) options->weight_decay,
    .first_rate = (float) (1 - options->beta1),
    .second_rate = (float) (1 - options->beta2),
    .max_norm = (float) options->clip_norm,
    .first_correction = (float) (1 - pow(options->beta1, update)),
    .second_correction = (float) (1 - pow(options->beta2, update)),
  };
  GraftPort ports[] = {{"settings", .input = &settings}, {"norm", .output = norm}, {0}};

  return graft_pipeline_run(pipeline, (GraftWork){.kind = GRAFT_WORK_UPDATE}, ports, NULL, error);
}
