/* Work outside a run: fetching a model, and generating one sample with it. */
#include "train/trainer.h"

#include "base/file.h"
#include "lora-files/bind.h"
#include "lora-files/locate.h"
#include "tools/bench-session.h"
#include "train/generation.h"
#include "train/setup/defaults.h"
#include "train/setup/resolve.h"

GraftEvent *
graft_fetch(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GraftModel) model =
    graft_options_open_model(options, NULL, GRAFT_LOAD_ALL, &channel->progress, error);
  return model != NULL ? graft_event_copy(&(GraftEvent){.kind = GRAFT_EVENT_FINISHED}) : NULL;
}

static gboolean
has_ending(const char *path, const char *ending)
{
  g_autofree char *lower = g_ascii_strdown(path, -1);
  return g_str_has_suffix(lower, ending) && !g_file_test(path, G_FILE_TEST_IS_DIR);
}

static gboolean
check_output(const char *path, gboolean is_video, GError **error)
{
  if (path == NULL || has_ending(path, is_video ? ".webp" : ".png"))
    return TRUE;
  return graft_refuse_option(
    error, "output",
    is_video
      ? _("“%s” is not a name for an animation. Give --output a file name that ends in .webp, "
          "or set --frames 1.")
      : _("“%s” is not a name for a PNG file. Give --output a file name that ends in .png."),
    path);
}

static gboolean
check_call(const GraftOptions *options, const GraftProgress *progress, GError **error)
{
  if (options->sample_steps == 0)
    return graft_refuse_option(error, "sample-steps",
                               _("A sample takes at least one step. Raise --sample-steps."));
  if (options->lora != NULL) {
    g_autofree char *path = graft_lora_locate(options->lora, NULL, progress, error);

    if (path == NULL)
      return graft_error_set_option(error, "lora");
  }
  if (options->trace != NULL && !graft_folder_make(options->trace, error))
    return FALSE;
  if (options->output == NULL)
    return TRUE;

  g_autofree char *folder = g_path_get_dirname(options->output);
  if (!has_ending(options->output, ".png") && !has_ending(options->output, ".webp"))
    return graft_refuse_option(
      error, "output",
      _("“%s” is not a name for a PNG file or an animation. Give --output a file "
        "name that ends in .png, or for a video in .webp."),
      options->output);
  for (char **reference = options->references; *reference != NULL; reference++)
    if (graft_path_is_same(*reference, options->output))
      return graft_refuse_option(
        error, "output", _("The result would replace its reference “%s”. Choose another --output."),
        *reference);
  return graft_folder_make(folder, error);
}

static gboolean
check_fit(GraftPipeline *pipeline, const GraftOptions *options, GError **error)
{
  GraftBudget budget = graft_forecast_budget(pipeline->device, 0);

  budget.host = options->sample_steps > 4 ? budget.host : 0; /* pinning costs a pass or two */
  graft_budget_arrange(pipeline, NULL, options, budget);

  g_autoptr(GraftArrangement) arrangement =
    graft_engine_arrange(pipeline->engine, NULL, pipeline->offload);
  GraftMemoryUse vram = graft_forecast_vram(pipeline->device, arrangement);
  gboolean on_gpu = pipeline->device->gpu >= 0;
  g_autofree char *needed = g_format_size_full(vram.total, G_FORMAT_SIZE_IEC_UNITS);

  if (on_gpu && vram.total > vram.free)
    return graft_refuse_option(error, "resolution",
                               _("The sample needs %s of VRAM, which is more than is free. "
                                 "Close other programs, or lower --resolution."),
                               needed);
  if (!on_gpu && vram.total > pipeline->device->host_budget)
    return graft_refuse_option(
      error, "resolution",
      _("The sample needs %s of RAM, which is more than is free. Lower --resolution."), needed);
  return TRUE;
}

gboolean
graft_start_sampling(GraftPipeline *pipeline, const GraftOptions *options,
                     const GraftProgress *progress, GError **error)
{
  return check_fit(pipeline, options, error) &&
         graft_device_autotune(pipeline->device, pipeline->runner->plans, progress, error) &&
         graft_pipeline_start(pipeline, progress, error);
}

static gboolean
generate(GraftPipeline *pipeline, const GraftOptions *options, const GraftChannel *channel,
         GError **error)
{
  GraftEvent event = {GRAFT_EVENT_SAMPLE, .text = options->prompt != NULL ? options->prompt : ""};
  GraftProfile profile = {0};
  g_autoptr(GraftSampleSpec) spec = graft_sample_spec_new(options, pipeline->model, NULL, error);
  g_auto(GraftSampler) sampler = {pipeline, options, .spec = spec};

  if (spec != NULL && spec->sources.first_frame != NULL && options->references[0] == NULL)
    return graft_sample_spec_refuse_first_frames(pipeline->model, error);
  if (spec == NULL || !graft_sampler_plan(&sampler, error) ||
      !graft_start_sampling(pipeline, options, &channel->progress, error))
    return FALSE;

  if (!graft_sampler_encode_prompts(&sampler, GRAFT_STRINGS(event.text),
                                    channel->progress.cancellable, error) ||
      !graft_pipeline_pin(pipeline, &channel->progress, error))
    return FALSE;

  graft_engine_set_profile(pipeline->engine, options->profile ? &profile : NULL);

  g_autoptr(GraftImage) image =
    graft_generate(&sampler, channel, event, NULL, options->trace, error);
  graft_engine_set_profile(pipeline->engine, NULL);
  if (image == NULL ||
      (options->output != NULL && !graft_sample_save(image, options, options->output, error)))
    return FALSE;

  event.image = image;
  event.path = options->output;
  graft_channel_send(channel, event);
  if (options->profile)
    graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_PROFILE, .profile = &profile});
  return TRUE;
}

static void
warn_of_truncation(const GraftModel *model, const char *key, const char *prompt,
                   GPtrArray *warnings)
{
  g_auto(GraftTokens) tokens = graft_model_tokenize(model, prompt != NULL ? prompt : "");

  if (tokens.wanted > model->text.max_tokens)
    graft_add_message(warnings, _("--%s has %d tokens, and is cut off at %d. Shorten it."), key,
                      tokens.wanted, model->text.max_tokens);
}

/* Only the model tells whether a second expert's file belongs with it. */
static GraftLora *
load_lora(GraftOptions *options, const GraftModel *model, const GraftProgress *progress,
          GError **error)
{
  g_autofree char *source = options->lora;

  options->lora = graft_lora_locate(source, model, progress, error);
  return options->lora != NULL
           ? graft_lora_load(options->lora, model, options->lora_strength, error)
           : NULL;
}

GraftEvent *
graft_sample(const GraftOptions *given, const GraftChannel *channel, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_copy(given);
  g_autoptr(GraftDevice) device = check_call(options, &channel->progress, error)
                                    ? graft_device_open(options, GRAFT_USE_RUNNING, error)
                                    : NULL;
  g_autoptr(GraftModel) model =
    device != NULL
      ? graft_options_open_model(options, device, GRAFT_LOAD_ALL, &channel->progress, error)
      : NULL;
  g_autoptr(GraftLora) lora = NULL;

  if (model == NULL)
    return NULL;
  if (options->lora != NULL &&
      (lora = load_lora(options, model, &channel->progress, error)) == NULL)
    return NULL;

  const GraftTask *task = graft_task_of(model);
  if ((task->check_prompting != NULL && !task->check_prompting(model, error)) ||
      !graft_options_resolve(options, model, device, error) ||
      !check_output(options->output, options->frames > 1, error))
    return NULL;

  g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GraftPipeline) pipeline =
    graft_pipeline_new(model, device, lora, (GraftPlanSettings){0});

  if (model->variant_reason != NULL)
    g_ptr_array_add(warnings, g_strdup(model->variant_reason));
  if (lora != NULL && lora->notice != NULL)
    g_ptr_array_add(warnings, g_strdup(lora->notice));
  graft_device_add_warnings(device, warnings);
  graft_warn_of_unused_options(given, model, warnings);
  warn_of_truncation(model, "prompt", options->prompt, warnings);
  warn_of_truncation(model, "negative-prompt", options->negative_prompt, warnings);
  graft_channel_send_notices(channel, warnings);
  if (!generate(pipeline, options, channel, error))
    return NULL;
  return graft_event_copy(&(GraftEvent){GRAFT_EVENT_FINISHED, .path = options->output});
}
