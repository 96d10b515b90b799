#include "train/setup/setup.h"

#include "base/host.h"
#include "runtime/sampler.h"
#include "train/class-images.h"
#include "train/data/dataloader.h"
#include "train/optimizer.h"
#include "train/robot/rollout-validation.h"

GraftModel *
graft_options_open_model(const GraftOptions *options, GraftLoadDepth depth,
                         const GraftProgress *progress, GError **error)
{
  if (options->model == NULL)
    return graft_refuse_null(
      error,
      _("No model is chosen. Set --model to a diffusers folder, a Hugging Face id or “practice”."));
  return graft_model_open(
    (GraftModelSource){options->model, options->text_encoder, options->vae, options->overrides,
                       .tokenizer = options->tokenizer, .image_encoder = options->image_encoder,
                       .variant = options->variant, .storage = options->weights},
    depth, progress, error);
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
  options->train_text_encoder &= model->family->encode_texts != NULL;
  graft_optimizer_resolve(options, model->defaults.learning_rate);
  if (options->sample_steps == GRAFT_AUTO)
    options->sample_steps = model->defaults.sample_steps;
  if (options->guidance == GRAFT_AUTO)
    options->guidance = model->defaults.guidance;
  if (graft_model_acts(model)) /* no window of an episode comes twice */
    options->cache_latents = GRAFT_TOGGLE_OFF;
  else if (options->cache_latents == GRAFT_TOGGLE_AUTO)
    options->cache_latents = GRAFT_TOGGLE_ON;
  if (options->train_text_encoder)
    options->cache_text = GRAFT_TOGGLE_OFF;
  else if (options->cache_text == GRAFT_TOGGLE_AUTO)
    options->cache_text = GRAFT_TOGGLE_ON;
  if (model->overflows_fp16)
    graft_device_avoid_fp16(device, options);
  graft_device_resolve(device, options);
  options->automatic = automatic;
  if (!graft_options_resolve_frames(options, model->video, error))
    return FALSE;
  if (options->overrides.min_timestep >= options->overrides.max_timestep)
    return graft_refuse(error,
                        _("--min-timestep %d leaves nothing below --max-timestep %d. Lower it."),
                        options->overrides.min_timestep, options->overrides.max_timestep);
  return options->resolution % model->latents.multiple == 0 ||
         graft_refuse(error, _("%s needs a --resolution that is a multiple of %d."), model->title,
                      model->latents.multiple);
}

gboolean
graft_options_can_sample(const GraftOptions *options)
{
  return (options->sample_prompts[0] != NULL || options->rollouts > 0) &&
         options->sample_steps != 0 && options->sample_every > 0;
}

static void
make_pipelines(GraftSetup *setup)
{
  const GraftExtras *extras = &setup->extras;

  setup->pipeline =
    graft_pipeline_new(setup->model, setup->device, setup->lora, (GraftPlanSettings){0});
  setup->pipeline->frozen = (GraftFrozenLoras){{extras->carried, extras->training}};
  setup->pipeline->keeps_weights_apart |= graft_lora_suits_no_stack(extras->carried) ||
                                          graft_lora_suits_no_stack(extras->training) ||
                                          graft_lora_suits_no_stack(extras->preview);
  setup->pipeline->trains_text = setup->options->train_text_encoder;
  setup->pipeline->is_masked =
    setup->options->masking == GRAFT_MASKING_ON || setup->options->masking == GRAFT_MASKING_ALPHA;
  if (extras->training != NULL || extras->preview != NULL || extras->preview_model != NULL)
    setup->view = graft_pipeline_new_view(
      setup->pipeline, extras->preview_model != NULL ? extras->preview_model : setup->model,
      (GraftFrozenLoras){{extras->carried, extras->preview}});
}

static GraftToggle
toggle(gboolean on)
{
  return on ? GRAFT_TOGGLE_ON : GRAFT_TOGGLE_OFF;
}

/* Training comes last, and takes the memory that the rest leaves. */
static gboolean
make_plans(GraftSetup *setup, const GraftProgress *progress, GError **error)
{
  GraftOptions *options = setup->options;
  GCancellable *cancellable = graft_progress_cancellable(progress);
  g_autoptr(GArray) works = graft_setup_list_work(setup);
  g_autoptr(GArray) training = g_array_new(FALSE, FALSE, sizeof(GraftWork));

  make_pipelines(setup);
  if (!graft_pipeline_plan_modulation_cache(setup->pipeline, error))
    return FALSE;
  for (guint i = 0; i < works->len; i++) {
    GraftWork work = g_array_index(works, GraftWork, i);

    if (work.kind == GRAFT_WORK_TRAIN)
      g_array_append_val(training, work);
    else if (g_cancellable_set_error_if_cancelled(cancellable, error) ||
             graft_pipeline_plan(setup->pipeline, work, error) == NULL)
      return FALSE;
  }
  if ((setup->sample_spec != NULL && !graft_sampler_plan(graft_setup_sampling_pipeline(setup),
                                                         options, setup->sample_spec, error)) ||
      !graft_rollout_validation_plan(setup, error) || !graft_class_images_plan(setup, error) ||
      !graft_budget_plan(setup->pipeline, training, options,
                         graft_forecast_budget(setup->device, graft_forecast_fixed_ram(setup)),
                         cancellable, error))
    return FALSE;

  const GraftPipeline *pipeline = setup->pipeline;
  g_autoptr(GraftArrangement) arrangement =
    graft_engine_arrange(pipeline->engine, NULL, pipeline->offload);

  options->recompute = toggle(pipeline->settings.recomputed_blocks > 0);
  options->offload_activations = toggle(pipeline->settings.offload_activations);
  options->offload_encoders = toggle(pipeline->offload.swaps_stages);
  options->offload_weights = toggle(arrangement->stages[GRAFT_STAGE_DENOISER].streamed > 0);
  setup->forecast = graft_forecast_make(setup, arrangement);
  return TRUE;
}

static gboolean
has_references(const GraftSetup *setup)
{
  const GraftCollection *images = setup->images.main;

  for (guint i = 0; images != NULL && i < images->items->len; i++)
    if (((const GraftItem *) images->items->pdata[i])->image->n_references > 0)
      return TRUE;
  return setup->options->reference_images != NULL;
}

/* Without references of its own, an edit is drawn from those of the first image that is probed.
 */
static gboolean
arrange_images(GraftSetup *setup, const GraftProgress *progress, GError **error)
{
  GraftOptions *options = setup->options;
  const GraftItem *example = NULL;

  if (setup->images.main != NULL &&
      (!graft_training_data_rescan(&setup->images, options, setup->model->video, progress, error) ||
       !graft_collection_check(setup->images.main, error)))
    return FALSE;
  if (has_references(setup) && !setup->model->edits)
    return graft_refuse(error,
                        _("%s takes no reference pictures. Leave out --reference-images and any "
                          "-condlabel files, or choose a model that edits."),
                        setup->model->title);
  if (setup->images.main != NULL) {
    if (!graft_training_data_prepare_checked(&setup->images, options,
                                             setup->model->latents.multiple, error))
      return FALSE;

    g_autoptr(GPtrArray) probed = graft_collection_list_validation(setup->images.main, 1);
    example = probed->pdata[0];
  }
  return !graft_options_can_sample(options) || graft_model_acts(setup->model) ||
         (setup->sample_spec = graft_sample_spec_new(options, setup->model, example, error)) !=
           NULL;
}

/* Loads the model to @depth, and settles all that depends on it. */
static gboolean
settle(GraftSetup *setup, const GraftOptions *given, GraftLoadDepth depth,
       const GraftProgress *progress, GError **error)
{
  GraftOptions *options = setup->options = graft_options_copy(given);

  setup->model = graft_options_open_model(options, depth, progress, error);
  setup->knows_captions = depth != GRAFT_LOAD_SHAPES;
  if (setup->model != NULL)
    graft_rollout_validation_settle(options, setup->model);
  if (setup->model == NULL ||
      !graft_extras_open(&setup->extras, options, setup->model, depth, progress, error) ||
      !graft_options_resolve(options, setup->model, setup->device, error) ||
      !arrange_images(setup, progress, error))
    return FALSE;

  setup->lora = graft_extras_start_lora(&setup->extras, options, setup->model, progress, error);
  return setup->lora != NULL && make_plans(setup, progress, error);
}

static void
unsettle(GraftSetup *setup)
{
  g_clear_pointer(&setup->pipeline, graft_pipeline_free);
  g_clear_pointer(&setup->view, graft_pipeline_free);
  g_clear_pointer(&setup->untrained, graft_pipeline_free);
  graft_extras_clear(&setup->extras);
  g_clear_pointer(&setup->sample_spec, graft_sample_spec_free);
  g_clear_pointer(&setup->lora, graft_lora_free);
  g_clear_pointer(&setup->model, graft_model_free);
  g_clear_pointer(&setup->options, graft_options_free);
}

static gboolean
has_all_weights(const GraftSetup *setup)
{
  const GraftModel *twin = setup->extras.preview_model;
  return graft_model_can_run(setup->model) && (twin == NULL || graft_model_can_run(twin));
}

static gboolean
check_room_to_convert(const GraftSetup *setup, GError **error)
{
  g_autofree char *folder = graft_conversion_folder();
  guint64 bytes = graft_model_conversion_bytes(setup->model);
  g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);

  return bytes <= graft_host_free_disk(folder) ||
         graft_refuse(error,
                      _("The converted weights need %s in “%s”, which is more than is free. Make "
                        "room, or point XDG_CACHE_HOME at another disk."),
                      size, folder);
}

GraftSetup *
graft_setup_new(const GraftOptions *options, GraftLoadDepth depth, const GraftProgress *progress,
                GError **error)
{
  g_autoptr(GraftSetup) setup = g_new0(GraftSetup, 1);

  setup->given = graft_options_copy(options);
  if (graft_options_has_dataset(options) &&
      (!graft_training_data_scan(&setup->images, options, progress, error) ||
       (!graft_training_data_skips_videos(&setup->images) &&
        !graft_collection_check(setup->images.main, error))))
    return NULL;

  /* Whatever can be refused is refused before gigabytes are downloaded. */
  setup->device = graft_device_open(
    options, depth == GRAFT_LOAD_ALL ? GRAFT_USE_RUNNING : GRAFT_USE_PLANNING, error);
  if (setup->device == NULL ||
      !settle(setup, options, depth == GRAFT_LOAD_ALL ? GRAFT_LOAD_TEXT : depth, progress, error))
    return NULL;
  if (depth == GRAFT_LOAD_ALL && !has_all_weights(setup)) {
    if (!graft_setup_check_fit(setup, error) || !check_room_to_convert(setup, error))
      return NULL;
    unsettle(setup);
    if (!settle(setup, options, GRAFT_LOAD_ALL, progress, error))
      return NULL;
  }
  if (depth == GRAFT_LOAD_ALL)
    setup->fingerprint = graft_pipeline_digest_frozen(setup->pipeline, GRAFT_NETWORK_DENOISER,
                                                      graft_model_fingerprint(setup->model));
  return g_steal_pointer(&setup);
}

GraftSetup *
graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options)
{
  g_autoptr(GraftSetup) other = g_new0(GraftSetup, 1);

  other->device = graft_device_new_like(setup->device, options);
  other->images = setup->images;

  gboolean settled = settle(other, options, GRAFT_LOAD_SHAPES, NULL, NULL);
  if (other->images.main != NULL)
    graft_training_data_prepare_checked(&other->images, setup->options,
                                        setup->model->latents.multiple, NULL);
  other->images = (GraftTrainingData){0};
  return settled ? g_steal_pointer(&other) : NULL;
}

void
graft_setup_free(GraftSetup *setup)
{
  g_clear_pointer(&setup->given, graft_options_free);
  unsettle(setup);
  g_clear_pointer(&setup->device, graft_device_free);
  graft_training_data_clear(&setup->images);
  g_free(setup);
}
