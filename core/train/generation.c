#include "train/generation.h"

#include "dataset/caption.h"
#include "io/image/animation.h"
#include "runs/run-folder.h"
#include "train/validator.h"

#include <glib/gstdio.h>

typedef struct {
  const GraftChannel *channel;
  GraftEvent about;
} Previews;

static void
send_preview(gpointer data, GraftImage *preview)
{
  Previews *previews = data;

  previews->about.image = preview;
  graft_channel_send(previews->channel, previews->about);
}

GraftImage *
graft_generate(GraftSampler *sampler, const GraftChannel *channel, GraftEvent about,
               const GraftPrompt *settings, const char *trace, GError **error)
{
  about.kind =
    about.kind == GRAFT_EVENT_CELL ? GRAFT_EVENT_CELL_PREVIEW : GRAFT_EVENT_LATENT_PREVIEW;

  GraftSampleRequest request = {settings != NULL ? settings->text : about.text,
                                about.index,
                                &channel->progress,
                                trace,
                                channel->wants_previews ? send_preview : NULL,
                                &(Previews){channel, about},
                                settings};
  return graft_sampler_generate(sampler, &request, error);
}

gboolean
graft_sample_save(const GraftImage *image, const GraftOptions *options, const char *path,
                  GError **error)
{
  return image->size.frames > 0 ? graft_animation_save(image, options->frame_rate, path, error)
                                : graft_image_save_png(image, path, error);
}

static void
resolve(GraftOptions *options)
{
  options->rollouts = GRAFT_AUTO;
}

static GraftSize
usual_size(const GraftSetup *setup)
{
  return graft_options_square(setup->options);
}

/* A GraftPrompt for each sample. */
static GPtrArray *
list_prompts(const GraftOptions *options, GError **error)
{
  g_autoptr(GPtrArray) prompts = g_ptr_array_new_with_free_func((GDestroyNotify) graft_prompt_free);

  for (char **line = options->sample_prompts; *line != NULL; line++) {
    g_autofree char *text = graft_caption_substitute(*line, options->trigger);
    GraftPrompt *prompt = graft_prompt_parse(text, error);

    if (prompt == NULL)
      return NULL;
    g_ptr_array_add(prompts, prompt);
  }
  return g_steal_pointer(&prompts);
}

/* Without references of its own, an edit starts from those of the first validation image. */
static gboolean
plan_samples(GraftSetup *setup, GError **error)
{
  g_autoptr(GPtrArray) items =
    setup->data.main != NULL ? graft_collection_list_validation(setup->data.main, 1) : NULL;

  setup->sample_spec = graft_sample_spec_new(setup->options, setup->model,
                                             items != NULL ? items->pdata[0] : NULL, error);

  GraftSampler sampler = graft_setup_sampler(setup);
  if (sampler.spec == NULL || !graft_sampler_plan(&sampler, error))
    return FALSE;

  g_autoptr(GPtrArray) prompts = list_prompts(setup->options, error);
  for (guint i = 0; prompts != NULL && i < prompts->len; i++)
    if (!graft_sampler_plan_prompt(&sampler, prompts->pdata[i], error))
      return graft_error_set_option(error, "sample-prompt");
  return prompts != NULL || graft_error_set_option(error, "sample-prompt");
}

/* The run folder keeps what its samples of an edit or a video start from, as the model sees it. */
static gboolean
save_sources(const GraftOptions *options, const GraftSampleSpec *spec, GError **error)
{
  GraftSize frame = {spec->shape.size.width, spec->shape.size.height, 0};

  for (int i = 0; i < GRAFT_MAX_REFERENCES; i++) {
    g_autofree char *path = graft_run_source_path(options, i);
    g_autoptr(GraftImage) image = NULL;

    if (i < spec->shape.n_references)
      image = graft_image_from_floats(spec->sources.references[i], spec->shape.references[i]);
    else if (i == 0 && spec->sources.first_frame != NULL)
      image = graft_image_from_floats(spec->sources.first_frame, frame);
    if (image == NULL)
      g_unlink(path); /* a resumed run may have fewer */
    else if (!graft_image_save_png(image, path, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
encode_prompts(GraftValidator *validator, GError **error)
{
  g_autoptr(GPtrArray) prompts = list_prompts(validator->setup->options, error);

  return prompts != NULL &&
         graft_sampler_add_prompts(&validator->sampler, prompts,
                                   validator->channel->progress.cancellable, error);
}

static gboolean
sample(GraftValidator *validator, int step, gboolean only_missing, GError **error)
{
  const GraftOptions *options = validator->setup->options;
  g_autoptr(GPtrArray) prompts = list_prompts(options, NULL);

  if (options->train_text_encoder) /* it has learned since it last encoded them */
    g_clear_pointer(&validator->sampler.embeddings, g_hash_table_unref);
  if (!save_sources(options, validator->sampler.spec, error) || !encode_prompts(validator, error))
    return FALSE;
  for (int i = 0; i < (int) prompts->len; i++) {
    g_autofree char *line = graft_prompt_format(prompts->pdata[i]);
    g_autofree char *path = graft_run_sample_path(options, step, i);
    GraftEvent event = {GRAFT_EVENT_SAMPLE, .step = step, .index = i, .text = line};

    if (only_missing && g_file_test(path, G_FILE_TEST_EXISTS))
      continue;
    if (!graft_sampler_has_planned(&validator->sampler, prompts->pdata[i])) {
      graft_channel_notice(validator->channel,
                           _("This run set aside no memory for the size or the CFG scale of “%s”. "
                             "Pause it and resume."),
                           line);
      continue;
    }

    g_autoptr(GraftImage) image = graft_generate(&validator->sampler, validator->channel, event,
                                                 prompts->pdata[i], NULL, error);
    if (image == NULL || !graft_run_note_sample(options, step, i, line, error) ||
        !graft_sample_save(image, options, path, error))
      return FALSE;
    event.image = image;
    event.path = path;
    graft_channel_send(validator->channel, event);
  }
  graft_pipeline_evict_encoders(validator->setup->pipeline);
  return TRUE;
}

static int
count_passes(const GraftSetup *setup, GraftSize size)
{
  const GraftOptions *options = setup->options;
  g_autoptr(GPtrArray) prompts = list_prompts(options, NULL);
  int steps = 0, count = prompts != NULL ? (int) prompts->len : 0;

  for (int i = 0; i < count; i++) {
    const GraftPrompt *prompt = prompts->pdata[i];

    steps += prompt->steps > 0 ? prompt->steps : options->sample_steps;
  }
  return count > 0 ? (steps + count - 1) / count : options->sample_steps;
}

const GraftTask graft_generation_task = {
  .unused_options = GRAFT_STRINGS("cameras", "state-columns", "action-columns", "relative-actions",
                                  "instruction-template", "augment"),
  .caches_latents = TRUE,
  .resolve = resolve,
  .usual_size = usual_size,
  .plan_samples = plan_samples,
  .encode_prompts = encode_prompts,
  .sample = sample,
  .count_passes = count_passes,
};
