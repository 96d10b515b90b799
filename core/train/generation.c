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

  previews->about.kind = GRAFT_EVENT_LATENT_PREVIEW;
  previews->about.image = preview;
  graft_channel_send(previews->channel, previews->about);
}

GraftImage *
graft_generate(GraftSampler *sampler, const GraftChannel *channel, GraftEvent about,
               const char *trace, GError **error)
{
  GraftSampleRequest request = {about.text,
                                about.index,
                                &channel->progress,
                                trace,
                                channel->wants_previews ? send_preview : NULL,
                                .data = &(Previews){channel, about}};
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

/* Without references of its own, an edit starts from those of the first validation image. */
static gboolean
plan_samples(GraftSetup *setup, GError **error)
{
  g_autoptr(GPtrArray) items =
    setup->data.main != NULL ? graft_collection_list_validation(setup->data.main, 1) : NULL;

  setup->sample_spec = graft_sample_spec_new(setup->options, setup->model,
                                             items != NULL ? items->pdata[0] : NULL, error);

  GraftSampler sampler = graft_setup_sampler(setup);
  return sampler.spec != NULL && graft_sampler_plan(&sampler, error);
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

static GStrv
list_prompts(const GraftOptions *options)
{
  GStrv prompts = g_new0(char *, g_strv_length(options->sample_prompts) + 1);

  for (int i = 0; options->sample_prompts[i] != NULL; i++)
    prompts[i] = graft_caption_substitute(options->sample_prompts[i], options->trigger);
  return prompts;
}

static gboolean
encode_prompts(GraftValidator *validator, GError **error)
{
  g_auto(GStrv) prompts = list_prompts(validator->setup->options);

  return graft_sampler_encode_prompts(&validator->sampler, (const char *const *) prompts,
                                      validator->channel->progress.cancellable, error);
}

static gboolean
sample(GraftValidator *validator, int step, gboolean only_missing, GError **error)
{
  const GraftOptions *options = validator->setup->options;
  g_auto(GStrv) prompts = list_prompts(options);

  if (options->train_text_encoder) /* it has learned since it last encoded them */
    g_clear_pointer(&validator->sampler.embeddings, g_hash_table_unref);
  if (!save_sources(options, validator->sampler.spec, error) || !encode_prompts(validator, error))
    return FALSE;
  for (int i = 0; prompts[i] != NULL; i++) {
    g_autofree char *path = graft_run_sample_path(options, step, i);
    GraftEvent event = {GRAFT_EVENT_SAMPLE, .step = step, .index = i, .text = prompts[i]};

    if (only_missing && g_file_test(path, G_FILE_TEST_EXISTS))
      continue;

    g_autoptr(GraftImage) image =
      graft_generate(&validator->sampler, validator->channel, event, NULL, error);
    if (image == NULL || !graft_run_note_sample(options, step, i, prompts[i], error) ||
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
  return setup->options->sample_steps;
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
