#include "train/optimiser.h"

#include <math.h>

/* As in PyTorch's GradScaler. */
#define FIRST_SCALE_EXPONENT 16
#define CALM_STEPS 2000

#define MAX_SCALE_EXPONENT 24 /* the squares of scaled gradients stay far inside fp32 */

void
graft_optimiser_resolve(GraftOptions *options, double model_rate)
{
  gboolean is_prodigy = options->optimiser == GRAFT_OPTIMISER_PRODIGY;

  if (options->learning_rate == GRAFT_AUTO)
    options->learning_rate = is_prodigy ? 1 : model_rate;
  if (options->train_text_encoder && options->text_encoder_rate == GRAFT_AUTO)
    options->text_encoder_rate = options->learning_rate;
  if (options->train_text_encoder && options->text_encoder_decay == GRAFT_AUTO)
    options->text_encoder_decay = options->weight_decay;
  if (is_prodigy && options->prodigy.beta3 == GRAFT_AUTO)
    options->prodigy.beta3 = sqrt(options->beta2);
}

void
graft_adapter_warnings(const GraftSetup *setup, GStrvBuilder *warnings)
{
  const GraftOptions *options = setup->options;

  if (options->optimiser == GRAFT_OPTIMISER_PRODIGY && options->learning_rate <= 0.1)
    g_strv_builder_add(warnings, _("Prodigy finds its own step size, and a learning rate so far "
                                   "below 1 holds it back. Set --learning-rate 1."));
}

GraftOptimiser
graft_optimiser_start(GraftDataType precision)
{
  return (GraftOptimiser){.scale_exponent = precision == GRAFT_F16 ? FIRST_SCALE_EXPONENT : 0,
                          .pace = 1};
}

float
graft_optimiser_loss_scale(const GraftOptimiser *optimiser)
{
  return ldexpf(1, MIN(optimiser->scale_exponent, MAX_SCALE_EXPONENT));
}

gboolean
graft_optimiser_adapt(GraftOptimiser *optimiser, GraftDataType precision, double loss, float norm)
{
  if (isfinite(norm)) {
    if (precision == GRAFT_F16 && ++optimiser->calm_steps >= CALM_STEPS) {
      optimiser->scale_exponent = MIN(optimiser->scale_exponent + 1, MAX_SCALE_EXPONENT);
      optimiser->calm_steps = 0;
    }
    return TRUE;
  }
  if (!isfinite(loss) || optimiser->scale_exponent == 0)
    return FALSE;
  optimiser->scale_exponent--;
  optimiser->calm_steps = 0;
  return TRUE;
}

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

float
graft_optimiser_rate(const GraftOptimiser *optimiser, const GraftOptions *options, int step)
{
  return (float) (graft_learning_rate(options, step) * optimiser->pace);
}

gboolean
graft_optimiser_update(GraftOptimiser *optimiser, GraftPipeline *pipeline,
                       const GraftOptions *options, int step, float *norm, GError **error)
{
  int update = optimiser->updates + 1;
  GraftAdamSettings settings = {
    .learning_rate = (float) graft_learning_rate(options, step),
    .epsilon = (float) options->epsilon,
    .weight_decay = (float) options->weight_decay,
    .first_rate = (float) (1 - options->beta1),
    .second_rate = (float) (1 - options->beta2),
    .max_norm = (float) options->clip_norm,
    .first_correction = (float) (1 - pow(options->beta1, update)),
    .second_correction = (float) (1 - pow(options->beta2, update)),
    .unscale = 1 / graft_optimiser_loss_scale(optimiser),
  };
  GraftPort ports[] = {{"settings", .input = &settings}, {"norm", .output = norm}, {0}};

  if (!graft_pipeline_run(pipeline, GRAFT_WORK_UPDATE, &(GraftConditions){0}, ports, NULL, error))
    return FALSE;
  *norm *= settings.unscale;
  optimiser->updates += isfinite(*norm) ? 1 : 0;
  return TRUE;
}
