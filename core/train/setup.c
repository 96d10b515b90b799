#include "train/setup.h"

#include "base/host.h"
#include "train/feeder.h"
#include "train/sampler.h"

GraftModel *
graft_options_open_model(const GraftOptions *options, GraftLoadDepth depth,
                         const GraftProgress *progress, GError **error)
{
  if (options->model == NULL)
    return graft_refuse_null(
      error,
      _("No model is chosen. Set --model to a diffusers folder, a Hugging Face id or “practice”."));
  return graft_model_open((GraftModelSource){options->model, options->text_encoder, options->vae,
                                             options->tuning, .tokenizer = options->tokenizer,
                                             .storage = options->weights},
                          depth, progress, error);
}

gboolean
graft_options_resolve(GraftOptions *options, const GraftModel *model, const GraftDevice *device,
                      GError **error)
{
  guint64 automatic = 0;

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (graft_options_is_default(options, option))
      automatic |= graft_option_bit(option);

  if (options->resolution == GRAFT_AUTO)
    options->resolution = model->defaults.resolution;
  if (options->learning_rate == GRAFT_AUTO)
    options->learning_rate = model->defaults.learning_rate;
  if (options->sample_steps == GRAFT_AUTO)
    options->sample_steps = model->defaults.sample_steps;
  if (options->guidance == GRAFT_AUTO)
    options->guidance = model->defaults.guidance;
  if (options->cache_latents == GRAFT_TOGGLE_AUTO)
    options->cache_latents = GRAFT_TOGGLE_ON;
  if (options->cache_text == GRAFT_TOGGLE_AUTO)
    options->cache_text = GRAFT_TOGGLE_ON;
  graft_device_resolve(device, options);
  options->automatic = automatic;
  return options->resolution % model->latents.multiple == 0 ||
         graft_refuse(error, _("%s needs a --resolution that is a multiple of %d."), model->title,
                      model->latents.multiple);
}

gboolean
graft_options_arrange(const GraftOptions *options, GraftDataset *dataset, int multiple,
                      GError **error)
{
  GraftGrouping arrangement = {options->prompt,   options->trigger, options->resolution,
                               options->hold_out, options->seed,    multiple};
  return graft_dataset_arrange(dataset, arrangement, error);
}

gboolean
graft_options_can_sample(const GraftOptions *options)
{
  return options->sample_prompts[0] != NULL && options->sample_steps != 0 &&
         options->sample_every > 0;
}

static void
make_pipelines(GraftSetup *setup)
{
  const GraftExtras *extras = &setup->extras;

  setup->pipeline =
    graft_pipeline_new(setup->model, setup->device, setup->lora, (GraftPlanSettings){0});
  setup->pipeline->frozen = (GraftFrozenLoras){{extras->carried, extras->training}};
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
  if (!graft_pipeline_plan_timetable(setup->pipeline, error))
    return FALSE;
  for (guint i = 0; i < works->len; i++) {
    GraftWork work = g_array_index(works, GraftWork, i);

    if (work.kind == GRAFT_WORK_TRAIN)
      g_array_append_val(training, work);
    else if (g_cancellable_set_error_if_cancelled(cancellable, error) ||
             graft_pipeline_plan(setup->pipeline, work, error) == NULL)
      return FALSE;
  }
  if ((setup->canvas != NULL &&
       !graft_sampler_plan(graft_setup_drawing_pipeline(setup), options, setup->canvas, error)) ||
      !graft_budget_plan(setup->pipeline, training, options,
                         graft_forecast_budget(setup->device, graft_forecast_fixed_ram(setup)),
                         cancellable, error))
    return FALSE;

  const GraftPipeline *pipeline = setup->pipeline;
  g_autoptr(GraftArrangement) arrangement =
    graft_engine_arrange(pipeline->engine, NULL, pipeline->offload);

  options->recompute = toggle(pipeline->settings.recomputed_blocks > 0);
  options->offload_activations = toggle(pipeline->settings.offload_activations);
  options->offload_encoders = toggle(pipeline->offload.encoders);
  options->offload_weights = toggle(arrangement->stages[GRAFT_STAGE_DENOISING].streamed > 0);
  setup->forecast = graft_forecast_make(setup, arrangement);
  return TRUE;
}

/* Without references of its own, an edit is drawn from those of the first picture that is probed.
 */
static gboolean
arrange_pictures(GraftSetup *setup, GError **error)
{
  GraftOptions *options = setup->options;
  const GraftPicture *example = NULL;

  if (options->reference_images != NULL && !setup->model->edits)
    return graft_refuse(error,
                        _("%s takes no reference pictures. Leave out --reference-images, or choose "
                          "a model that edits."),
                        setup->model->title);
  if (setup->dataset != NULL) {
    if (!graft_options_arrange(options, setup->dataset, setup->model->latents.multiple, error))
      return FALSE;

    g_autoptr(GPtrArray) held_out = graft_dataset_select(setup->dataset, TRUE);
    g_autoptr(GPtrArray) probed = graft_probed_pictures(setup->dataset);
    options->hold_out = (int) held_out->len;
    example = probed->pdata[0];
  }
  return !graft_options_can_sample(options) ||
         (setup->canvas = graft_canvas_new(options, setup->model, example, error)) != NULL;
}

/* Loads the model to @depth, and settles all that depends on it. */
static gboolean
settle(GraftSetup *setup, const GraftOptions *given, GraftLoadDepth depth,
       const GraftProgress *progress, GError **error)
{
  GraftOptions *options = setup->options = graft_options_copy(given);

  setup->model = graft_options_open_model(options, depth, progress, error);
  setup->knows_captions = depth != GRAFT_LOAD_SHAPES;
  if (setup->model == NULL ||
      !graft_extras_open(&setup->extras, options, setup->model, depth, progress, error) ||
      !graft_options_resolve(options, setup->model, setup->device, error) ||
      !arrange_pictures(setup, error))
    return FALSE;

  setup->lora = graft_extras_start_lora(&setup->extras, options, setup->model, progress, error);
  return setup->lora != NULL && make_plans(setup, progress, error);
}

static void
unsettle(GraftSetup *setup)
{
  g_clear_pointer(&setup->pipeline, graft_pipeline_free);
  g_clear_pointer(&setup->view, graft_pipeline_free);
  graft_extras_clear(&setup->extras);
  g_clear_pointer(&setup->canvas, graft_canvas_free);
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
  if (options->images != NULL) {
    setup->dataset =
      graft_dataset_scan_pairs(options->images, options->reference_images, progress, error);
    if (setup->dataset == NULL || !graft_dataset_check(setup->dataset, options->images, error))
      return NULL;
  }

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
    setup->fingerprint = graft_pipeline_digest_frozen(setup->pipeline, GRAFT_PART_DENOISER,
                                                      graft_model_fingerprint(setup->model));
  return g_steal_pointer(&setup);
}

GraftSetup *
graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options)
{
  g_autoptr(GraftSetup) other = g_new0(GraftSetup, 1);

  other->device = graft_device_new_like(setup->device, options);
  other->dataset = setup->dataset;

  gboolean settled = settle(other, options, GRAFT_LOAD_SHAPES, NULL, NULL);
  if (g_steal_pointer(&other->dataset) != NULL)
    graft_options_arrange(setup->options, setup->dataset, setup->model->latents.multiple, NULL);
  return settled ? g_steal_pointer(&other) : NULL;
}

void
graft_setup_free(GraftSetup *setup)
{
  g_clear_pointer(&setup->given, graft_options_free);
  unsettle(setup);
  g_clear_pointer(&setup->device, graft_device_free);
  g_clear_pointer(&setup->dataset, graft_dataset_free);
  g_free(setup);
}
