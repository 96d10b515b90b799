#include "train/optimizer.h"

#include <math.h>

/* As in PyTorch's GradScaler. */
#define FIRST_SCALE_EXPONENT 16
#define GROWTH_INTERVAL 2000

#define MAX_SCALE_EXPONENT 24 /* the squares of scaled gradients stay far inside fp32 */

#define PRODIGY_FIRST_ESTIMATE 1e-6F /* prodigyopt's default */

/* An optimizer that finds its rate has only one, so a text encoder shares it or stands still. */
void
graft_optimizer_resolve(GraftOptions *options, double model_rate)
{
  gboolean finds_rate = graft_optimizers[options->optimizer].finds_rate;

  if (options->learning_rate == GRAFT_AUTO)
    options->learning_rate = finds_rate ? 1 : model_rate;
  if (options->train_text_encoder &&
      (options->text_encoder_rate == GRAFT_AUTO || (finds_rate && options->text_encoder_rate > 0)))
    options->text_encoder_rate = options->learning_rate;
  if (options->train_text_encoder && options->text_encoder_decay == GRAFT_AUTO)
    options->text_encoder_decay = options->weight_decay;
  if (finds_rate && options->prodigy.beta3 == GRAFT_AUTO)
    options->prodigy.beta3 = sqrt(options->beta2);
}

GraftOptimizer
graft_optimizer_start(GraftDataType precision)
{
  return (GraftOptimizer){.scale_exponent = precision == GRAFT_F16 ? FIRST_SCALE_EXPONENT : 0,
                          .estimate = 1};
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
    if (precision == GRAFT_F16 && ++optimizer->growth_tracker >= GROWTH_INTERVAL) {
      optimizer->scale_exponent = MIN(optimizer->scale_exponent + 1, MAX_SCALE_EXPONENT);
      optimizer->growth_tracker = 0;
    }
    return TRUE;
  }
  if (!isfinite(loss) || optimizer->scale_exponent == 0)
    return FALSE;
  optimizer->scale_exponent--;
  optimizer->growth_tracker = 0;
  return TRUE;
}

float
graft_optimizer_rate(const GraftOptimizer *optimizer, const GraftOptions *options, int step)
{
  return (float) (graft_lr_at(optimizer->ramp, options, options->learning_rate, step) *
                  optimizer->estimate);
}

/* The adapters of text encoders come first in the parameter buffer. */
static gint64
find_text_end(const GraftPipeline *pipeline)
{
  GRAFT_FOR_EACH (const GraftAdapter, adapter, pipeline->lora->adapters)
    if (graft_layer_network(pipeline->model, adapter->layer)->role == GRAFT_NETWORK_DENOISER)
      return adapter->a.offset;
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
  double decay_rate = layout->info->decay_rate;
  GraftUpdateSettings settings = {
    .text_end = find_text_end(pipeline),
    .rest = {(float) graft_lr_at(optimizer->ramp, options, options->learning_rate, step),
             (float) options->weight_decay},
    .epsilon = (float) options->epsilon,
    .first_rate = (float) (1 - options->beta1),
    .second_rate = (float) (decay_rate != 0 ? pow(update, decay_rate) : 1 - options->beta2),
    .max_norm = (float) options->clip_norm,
    .first_correction = (float) (1 - pow(options->beta1, update)),
    .second_correction = (float) (1 - pow(options->beta2, update)),
    .unscale = 1 / graft_optimizer_loss_scale(optimizer),
    .average_rate = (float) (1 - average_decay(options, update)),
    .prodigy = {PRODIGY_FIRST_ESTIMATE, (float) options->prodigy.coefficient,
                (float) options->prodigy.beta3, options->prodigy.decouple,
                options->prodigy.bias_correction, options->prodigy.safeguard},
  };
  GraftPort ports[] = {{"settings", .input = &settings},
                       {"tensors", .input = layout->tensors->data},
                       {"levels", .input = layout->levels},
                       {"norm", .output = norm},
                       {"estimate", .output = &optimizer->estimate},
                       {0}};

  if (options->train_text_encoder)
    settings.text = (GraftParamGroup){
      (float) graft_lr_at(optimizer->ramp, options, options->text_encoder_rate, step),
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
