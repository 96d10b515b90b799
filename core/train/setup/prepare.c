#include "train/setup/prepare.h"

#include "base/format.h"
#include "base/host.h"
#include "runtime/pipeline-shapes.h"
#include "train/class-images.h"
#include "train/setup/resolve.h"
#include "train/setup/work-list.h"

static void
make_pipelines(GraftSetup *setup)
{
  const GraftExtras *extras = &setup->extras;

  setup->pipeline =
    graft_pipeline_new(setup->model, setup->device, setup->lora, (GraftPlanSettings){0});
  setup->pipeline->objective = setup->task->objective;
  setup->pipeline->frozen = (GraftFrozenLoras){{extras->carried, extras->training}};
  setup->pipeline->keeps_weights_apart |= graft_lora_prevents_stacking(extras->carried) ||
                                          graft_lora_prevents_stacking(extras->training) ||
                                          graft_lora_prevents_stacking(extras->preview);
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

static gboolean
has_work_like(const GArray *works, const GraftWork *work)
{
  GRAFT_FOR_ELEMENTS (const GraftWork, other, works)
    if (other->kind == work->kind && other->shape.expert == work->shape.expert)
      return TRUE;
  return FALSE;
}

/* Training comes last, and takes the memory that the rest leaves. */
static gboolean
make_plans(GraftSetup *setup, gboolean only_forecasts, const GraftProgress *progress,
           GError **error)
{
  GraftOptions *options = setup->options;
  GCancellable *cancellable = graft_progress_cancellable(progress);
  g_autoptr(GArray) works = graft_setup_list_work(setup);
  g_autoptr(GArray) training = g_array_new(FALSE, FALSE, sizeof(GraftWork));
  g_autoptr(GArray) others = g_array_new(FALSE, FALSE, sizeof(GraftWork));

  make_pipelines(setup);
  setup->pipeline->only_forecasts = only_forecasts;
  graft_works_sort(works, setup->model);
  GRAFT_FOR_ELEMENTS (const GraftWork, work, works) {
    GArray *list = work->kind == GRAFT_WORK_TRAIN ? training : others;

    if (!setup->is_one_shape || !has_work_like(list, work))
      g_array_append_vals(list, work, 1);
  }
  if (!graft_pipeline_plan_modulation_cache(setup->pipeline, error) ||
      !graft_pipeline_plan_all(setup->pipeline, others, cancellable, error) ||
      (graft_options_can_sample(options) && !setup->task->plan_samples(setup, error)) ||
      !graft_class_images_plan(setup, error) ||
      !graft_budget_plan(setup->pipeline, training, options,
                         graft_forecast_budget(setup->device, graft_forecast_fixed_ram(setup)),
                         cancellable, error))
    return FALSE;

  const GraftPipeline *pipeline = setup->pipeline;
  g_autoptr(GraftArrangement) arrangement =
    graft_engine_arrange(pipeline->engine, NULL, pipeline->offload);

  options->recompute =
    toggle(pipeline->settings.recomputed_blocks > 0 || pipeline->settings.elementwise_blocks > 0);
  options->offload_activations = toggle(pipeline->settings.offload_activations);
  options->offload_encoders = toggle(pipeline->offload.swaps_stages);
  options->offload_weights = toggle(arrangement->stages[GRAFT_STAGE_DENOISER].streamed > 0);
  setup->forecast = graft_forecast_make(setup, arrangement);
  setup->pipeline->decoded_ahead = setup->forecast.decoded_ahead;
  return TRUE;
}

static gboolean
has_references(const GraftSetup *setup)
{
  const GraftCollection *images = setup->data.main;

  for (guint i = 0; images != NULL && i < images->items->len; i++)
    if (((const GraftItem *) images->items->pdata[i])->image->n_references > 0)
      return TRUE;
  return setup->options->reference_images != NULL;
}

static gboolean
prepare_data(GraftSetup *setup, const GraftProgress *progress, GError **error)
{
  const GraftModel *model = setup->model;
  GraftTrainingData *data = &setup->data;

  if (data->main != NULL &&
      (!graft_training_data_rescan(data, setup->options, model->video, progress, error) ||
       !graft_collection_check(data->main, error)))
    return FALSE;
  if (has_references(setup) && !graft_model_takes(model, GRAFT_SOURCE_REFERENCES))
    return graft_refuse_option(
      error, "reference-images",
      _("%s takes no reference images. Leave out --reference-images and any "
        "-condlabel files, or choose a model that edits."),
      model->title);
  return data->main == NULL ||
         graft_training_data_prepare_checked(data, setup->options, model->latents.multiple, error);
}

static gboolean
has_all_weights(const GraftSetup *setup)
{
  const GraftModel *preview = setup->extras.preview_model;
  return graft_model_can_run(setup->model) && (preview == NULL || graft_model_can_run(preview));
}

/* Loads the model to @depth, and settles all that depends on it. The plans can run if they are
 * @to_run, and the weights are there. */
static gboolean
load_and_plan(GraftSetup *setup, const GraftOptions *given, GraftLoadDepth depth, gboolean to_run,
              const GraftProgress *progress, GError **error)
{
  GraftOptions *options = setup->options = graft_options_copy(given);

  setup->model = graft_options_open_model(options, setup->device, depth, progress, error);
  setup->has_tokenizer = depth != GRAFT_LOAD_SHAPES;
  if (setup->model == NULL)
    return FALSE;
  setup->task = graft_task_of(setup->model);
  setup->task->resolve(options);
  if (!graft_extras_open(&setup->extras, options, setup->model, depth, progress, error) ||
      !graft_options_resolve(options, setup->model, setup->device, error) ||
      !prepare_data(setup, progress, error))
    return FALSE;

  setup->lora = graft_extras_start_lora(&setup->extras, options, setup->model,
                                        has_references(setup), progress, error);
  return setup->lora != NULL &&
         make_plans(setup, !to_run || !has_all_weights(setup), progress, error);
}

static void
unload(GraftSetup *setup)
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
check_room_to_convert(const GraftSetup *setup, GError **error)
{
  g_autofree char *folder = graft_conversion_folder();
  guint64 bytes = graft_model_conversion_bytes(setup->model);

  return bytes <= graft_host_free_disk(folder) ||
         graft_refuse(error,
                      _("The converted weights need %s in “%s”, which is more than is free. Make "
                        "room, or point XDG_CACHE_HOME at another disk."),
                      graft_format_bytes(bytes).text, folder);
}

GraftSetup *
graft_setup_new(const GraftOptions *options, GraftLoadDepth depth, const GraftProgress *progress,
                GError **error)
{
  g_autoptr(GraftSetup) setup = g_new0(GraftSetup, 1);

  setup->given = graft_options_copy(options);
  if (graft_options_has_dataset(options) &&
      (!graft_training_data_scan(&setup->data, options, progress, error) ||
       (!graft_training_data_skips_videos(&setup->data) &&
        !graft_collection_check(setup->data.main, error))))
    return NULL;

  /* Whatever can be refused is refused before gigabytes are downloaded. */
  setup->device = graft_device_open(
    options, depth == GRAFT_LOAD_ALL ? GRAFT_USE_RUNNING : GRAFT_USE_PLANNING, error);
  if (setup->device == NULL ||
      !load_and_plan(setup, options, depth == GRAFT_LOAD_ALL ? GRAFT_LOAD_TEXT : depth,
                     depth == GRAFT_LOAD_ALL, progress, error))
    return NULL;
  if (depth == GRAFT_LOAD_ALL && !has_all_weights(setup)) {
    if (!graft_setup_check_fit(setup, error) || !check_room_to_convert(setup, error) ||
        !graft_extras_check_headers(&setup->extras, setup->options, setup->model, progress, error))
      return NULL;
    unload(setup);
    if (!load_and_plan(setup, options, GRAFT_LOAD_ALL, TRUE, progress, error))
      return NULL;
  }
  if (depth == GRAFT_LOAD_ALL) {
    setup->fingerprint =
      graft_model_fingerprint(setup->model, graft_model_untrained_expert(setup->model));
    for (int expert = 0; expert < graft_model_count_experts(setup->model); expert++)
      setup->fingerprint = graft_pipeline_digest_frozen(
        setup->pipeline, graft_model_expert(setup->model, expert), setup->fingerprint);
  }
  return g_steal_pointer(&setup);
}

static GraftSetup *
plan_like(const GraftSetup *setup, const GraftOptions *options, gboolean is_one_shape)
{
  g_autoptr(GraftSetup) other = g_new0(GraftSetup, 1);

  other->is_one_shape = is_one_shape;
  other->device = graft_device_new_like(setup->device, options);
  other->data = setup->data;

  gboolean planned = load_and_plan(other, options, GRAFT_LOAD_SHAPES, FALSE, NULL, NULL);
  if (other->data.main != NULL)
    graft_training_data_prepare_checked(&other->data, setup->options,
                                        setup->model->latents.multiple, NULL);
  other->data = (GraftTrainingData){0};
  return planned ? g_steal_pointer(&other) : NULL;
}

GraftSetup *
graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options)
{
  return plan_like(setup, options, FALSE);
}

double
graft_setup_estimate_step(const GraftSetup *setup, const GraftOptions *options)
{
  g_autoptr(GraftSetup) other = plan_like(setup, options, TRUE);

  return other != NULL && graft_forecast_memory_fits(&other->forecast)
           ? other->forecast.times[0].seconds
           : 0;
}

void
graft_setup_free(GraftSetup *setup)
{
  g_clear_pointer(&setup->given, graft_options_free);
  unload(setup);
  g_clear_pointer(&setup->device, graft_device_free);
  graft_training_data_clear(&setup->data);
  g_free(setup);
}
