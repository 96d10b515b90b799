#include "train/setup/resolve.h"

#include "models/experts.h"
#include "options/dataset-folders.h"
#include "runs/run-folder.h"
#include "train/optimizer.h"
#include "train/task.h"

/* A run's preset records the family's shift. One that has none began with the sampler's. */
static gboolean
resumes_at_sampler_shift(const GraftOptions *options)
{
  g_autoptr(GraftOptions) saved = graft_options_new();

  return options->resume && options->output != NULL &&
         graft_run_load(saved, options->output, NULL) && graft_shift_is_open(&saved->overrides);
}

GraftModel *
graft_options_open_model(const GraftOptions *options, const GraftDevice *device,
                         GraftLoadDepth depth, const GraftProgress *progress, GError **error)
{
  GraftModelSource source = {
    options->model,          options->text_encoder, options->vae,
    options->overrides,      options->tokenizer,    options->image_encoder,
    options->text_encoder_2, options->variant,      .storage = options->weights};

  source.overrides.shifts_as_sampler = resumes_at_sampler_shift(options);
  if (device != NULL && device->int8)
    source.storage |= GRAFT_STORAGE_FOR_INT8_MATMUL;

  GraftModel *model =
    source.model != NULL
      ? graft_model_open(source, depth, progress, error)
      : graft_refuse_null(error, _("No model is chosen. Set --model to a diffusers folder, a "
                                   "Hugging Face id or “practice”."));

  if (model == NULL)
    graft_error_set_option(error, "model");
  return model;
}

gboolean
graft_options_resolve(GraftOptions *options, const GraftModel *model, GraftDevice *device,
                      GError **error)
{
  guint64 automatic = 0;

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (graft_options_is_default(options, option))
      automatic |= graft_option_bit(option);

  graft_options_resolve_resolution(options, model->defaults.resolution);
  options->train_text_encoder &= graft_model_can_train_text(model);
  graft_optimizer_resolve(options, model->defaults.learning_rate);
  if (options->sample_steps == GRAFT_AUTO)
    options->sample_steps = model->defaults.sample_steps;
  if (options->guidance == GRAFT_AUTO)
    options->guidance = model->defaults.guidance;
  if (model->has_default_shift)
    options->overrides.shift = model->defaults.shift;
  if (!graft_task_of(model)->caches_latents)
    options->cache_latents = GRAFT_TOGGLE_OFF;
  else if (options->cache_latents == GRAFT_TOGGLE_AUTO)
    options->cache_latents = GRAFT_TOGGLE_ON;
  if (options->train_text_encoder)
    options->cache_text = GRAFT_TOGGLE_OFF;
  else if (options->cache_text == GRAFT_TOGGLE_AUTO)
    options->cache_text = GRAFT_TOGGLE_ON;
  if (graft_model_trains_both_experts(model)) /* each takes half of a step's batches */
    options->accumulate += options->accumulate % 2;
  if (model->stand_in != NULL) { /* the run keeps to its expert, should the other's file come */
    GraftOverrides own =
      graft_model_expert_overrides(model, graft_model_first_trained_expert(model));

    options->overrides.min_timestep = own.min_timestep;
    options->overrides.max_timestep = own.max_timestep;
  }
  if (model->overflows_fp16)
    graft_device_avoid_fp16(device, options);
  graft_device_resolve(device, options);
  options->automatic = automatic;
  if (!graft_options_resolve_frames(options, model->video, error))
    return FALSE;
  if (options->overrides.min_timestep >= options->overrides.max_timestep)
    return graft_refuse_option(
      error, "min-timestep",
      _("--min-timestep %d leaves nothing below --max-timestep %d. Lower it."),
      options->overrides.min_timestep, options->overrides.max_timestep);
  return options->resolution % model->latents.multiple == 0 ||
         graft_refuse_option(error, "resolution",
                             _("%s needs a --resolution that is a multiple of %d."), model->title,
                             model->latents.multiple);
}
