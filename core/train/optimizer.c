#include "train/optimizer.h"

#include "lora-files/key-names.h"

#include <math.h>

/* As in PyTorch's GradScaler. */
#define FIRST_SCALE_EXPONENT 16
#define CALM_STEPS 2000

#define MAX_SCALE_EXPONENT 24 /* the squares of scaled gradients stay far inside fp32 */

#define RAMP_SHARE 0.1 /* of the steps that are left */

/* The defaults of diffusers, transformers and prodigyopt. */
#define POLYNOMIAL_END 1e-7
#define ADAFACTOR_DECAY (-0.8)
#define PRODIGY_FIRST_ESTIMATE 1e-6F

/* Prodigy has one step size, so a text encoder either shares it or stands still. */
void
graft_optimizer_resolve(GraftOptions *options, double model_rate)
{
  gboolean is_prodigy = options->optimizer == GRAFT_OPTIMIZER_PRODIGY;

  if (options->learning_rate == GRAFT_AUTO)
    options->learning_rate = is_prodigy ? 1 : model_rate;
  if (options->train_text_encoder &&
      (options->text_encoder_rate == GRAFT_AUTO || (is_prodigy && options->text_encoder_rate > 0)))
    options->text_encoder_rate = options->learning_rate;
  if (options->train_text_encoder && options->text_encoder_decay == GRAFT_AUTO)
    options->text_encoder_decay = options->weight_decay;
  if (is_prodigy && options->prodigy.beta3 == GRAFT_AUTO)
    options->prodigy.beta3 = sqrt(options->beta2);
}

GraftOptimizer
graft_optimizer_start(GraftDataType precision)
{
  return (GraftOptimizer){.scale_exponent = precision == GRAFT_F16 ? FIRST_SCALE_EXPONENT : 0,
                          .pace = 1};
}

float
graft_optimizer_loss_scale(const GraftOptimizer *optimizer)
{
  return ldexpf(1, MIN(optimizer->scale_exponent, MAX_SCALE_EXPONENT));
}

gboolean
graft_optimizer_update_scale(GraftOptimizer *optimizer, GraftDataType precision, double loss,
                             float norm)
{
  if (isfinite(norm)) {
    if (precision == GRAFT_F16 && ++optimizer->calm_steps >= CALM_STEPS) {
      optimizer->scale_exponent = MIN(optimizer->scale_exponent + 1, MAX_SCALE_EXPONENT);
      optimizer->calm_steps = 0;
    }
    return TRUE;
  }
  if (!isfinite(loss) || optimizer->scale_exponent == 0)
    return FALSE;
  optimizer->scale_exponent--;
  optimizer->calm_steps = 0;
  return TRUE;
}

/* The rate of @step, counted from 1, as the schedules of diffusers give it. */
static double
scheduled(const GraftOptions *options, double rate, int step)
{
  double done = step - 1, end = MIN(rate, POLYNOMIAL_END),
         along = (done - options->warmup) / MAX(options->steps - options->warmup, 1);

  if (done < options->warmup)
    return rate * done / options->warmup;
  switch (options->schedule) {
  case GRAFT_LR_LINEAR:
    return rate * (1 - along);
  case GRAFT_LR_COSINE:
    return rate * (1 + cos(G_PI * along)) / 2;
  case GRAFT_LR_COSINE_RESTARTS:
    return rate * (1 + cos(G_PI * fmod(options->cycles * along, 1))) / 2;
  case GRAFT_LR_POLYNOMIAL:
    return (rate - end) * pow(1 - along, options->power) + end;
  default:
    return rate;
  }
}

static double
ramped(GraftRamp ramp, const GraftOptions *options, double rate, int step)
{
  double along = (step - ramp.step) / MAX(RAMP_SHARE * (options->steps - ramp.step), 1);

  return scheduled(options, rate, step) *
         (ramp.step > 0 && along < 1 ? ramp.share + (1 - ramp.share) * along : 1);
}

void
graft_optimizer_stretch(GraftOptimizer *optimizer, const GraftOptions *options, int former_steps,
                        int step)
{
  GraftOptions former = *options;

  if (former_steps == options->steps)
    return;
  former.steps = former_steps;

  double had = ramped(optimizer->ramp, &former, 1, step), due = scheduled(options, 1, step);
  optimizer->ramp = had < due ? (GraftRamp){step, had / due} : (GraftRamp){0};
}

float
graft_optimizer_rate(const GraftOptimizer *optimizer, const GraftOptions *options, int step)
{
  return (float) (ramped(optimizer->ramp, options, options->learning_rate, step) * optimizer->pace);
}

/* The adapters of text encoders come first in the parameter buffer. */
static gint64
find_text_end(const GraftPipeline *pipeline)
{
  for (guint i = 0; i < pipeline->lora->adapters->len; i++) {
    const GraftAdapter *adapter = pipeline->lora->adapters->pdata[i];

    if (graft_layer_part(pipeline->model, adapter->layer) == GRAFT_NETWORK_DENOISER)
      return adapter->a.offset;
  }
  return pipeline->lora->elements;
}

/* As diffusers' EMAModel: a short memory at first, so that the starting values soon fade. */
static double
average_decay(const GraftOptions *options, int update)
{
  return update == 1 ? 0 : MIN(options->ema, update / (update + 9.0));
}

gboolean
graft_optimizer_begin_update(GraftOptimizer *optimizer, GraftPipeline *pipeline,
                             const GraftOptions *options, int step, float *norm, GError **error)
{
  const GraftOptimizerLayout *layout = pipeline->lora->optimizer;
  int update = optimizer->updates + 1;
  GraftUpdateSettings settings = {
    .text_end = find_text_end(pipeline),
    .rest = {(float) ramped(optimizer->ramp, options, options->learning_rate, step),
             (float) options->weight_decay},
    .epsilon = (float) options->epsilon,
    .first_rate = (float) (1 - options->beta1),
    .second_rate = (float) (layout->op == GRAFT_OP_ADAFACTOR ? pow(update, ADAFACTOR_DECAY)
                                                             : 1 - options->beta2),
    .max_norm = (float) options->clip_norm,
    .first_correction = (float) (1 - pow(options->beta1, update)),
    .second_correction = (float) (1 - pow(options->beta2, update)),
    .unscale = 1 / graft_optimizer_loss_scale(optimizer),
    .average_rate = (float) (1 - average_decay(options, update)),
    .prodigy = {PRODIGY_FIRST_ESTIMATE, (float) options->prodigy.coefficient,
                (float) options->prodigy.beta3, options->prodigy.decouple,
                options->prodigy.bias_correction, options->prodigy.safeguard},
  };
  GraftPort ports[] = {
    {"settings", .input = &settings},         {"tensors", .input = layout->tensors->data},
    {"levels", .input = layout->levels},      {"norm", .output = norm},
    {"estimate", .output = &optimizer->pace}, {0}};

  if (options->train_text_encoder)
    settings.text =
      (GraftPace){(float) ramped(optimizer->ramp, options, options->text_encoder_rate, step),
                  (float) options->text_encoder_decay};
  return graft_pipeline_submit(pipeline, GRAFT_WORK_UPDATE, &(GraftConditions){0}, ports, NULL,
                               error);
}

gboolean
graft_optimizer_end_update(GraftOptimizer *optimizer, GraftPipeline *pipeline, float *norm,
                           GError **error)
{
  if (!graft_engine_wait(pipeline->engine, error))
    return FALSE;
  *norm /= graft_optimizer_loss_scale(optimizer);
  optimizer->updates += isfinite(*norm) ? 1 : 0;
  return TRUE;
}
