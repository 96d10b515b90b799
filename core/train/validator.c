#include "train/validator.h"

#include "dataset/caption.h"
#include "dataset/robot/robot.h"
#include "io/image/animation.h"
#include "runs/run-folder.h"
#include "train/robot/rollout-validation.h"

#include <glib/gstdio.h>

void
graft_validator_clear(GraftValidator *validator)
{
  graft_sampler_cache_clear(&validator->cache);
  g_clear_pointer(&validator->negative, g_free);
}

GraftDigest
graft_validation_digest(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  g_autoptr(GPtrArray) probed =
    graft_collection_list_validation(setup->images.main, GRAFT_MIN_VALIDATION_SAMPLES);
  GraftDigest digest = setup->fingerprint;

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *text = graft_options_get(options, option);
    /* One that is not set leaves the digest as it was before there was such an option. */
    gboolean of_the_model =
      option->group == GRAFT_GROUP_MODEL && option->type != GRAFT_OPTION_SOURCE && *text != '\0';

    if (of_the_model ||
        (option->group == GRAFT_GROUP_NOISE && !g_str_equal(option->key, "noise-offset")) ||
        g_strv_contains(GRAFT_STRINGS("masked-loss", "unmasked-weight"), option->key))
      digest = graft_digest_add_text(digest, text);
  }
  if (graft_collection_robot(setup->images.main) != NULL) {
    g_autofree char *statistics =
      graft_robot_write_statistics(graft_collection_robot(setup->images.main));
    digest = graft_digest_add_text(digest, statistics);
  }
  for (guint i = 0; i < probed->len; i++) {
    GraftAugmentedItem pick = graft_augment_none(probed->pdata[i]);
    GraftItem once = {pick.bucketed.item->image, &(GraftConcept){.weight = 1}, .repeats = 1};
    g_autofree char *caption = graft_item_caption(pick.bucketed.item, pick.caption, options);

    digest = graft_digest_add_text(graft_item_digest(&once, digest), caption);
    digest =
      graft_digest_add(digest, &pick.bucketed.bucket, graft_size_bytes(pick.bucketed.bucket));
  }
  return digest;
}

gboolean
graft_validator_measure(GraftValidator *validator, GraftMetric *row, GError **error)
{
  const GraftProgress *progress = &validator->channel->progress;
  int count = graft_dataloader_count_validation(validator->loader);
  GraftPipeline *pipeline = validator->setup->pipeline;
  gboolean acts = graft_model_acts(pipeline->model);
  double sum = 0, of_actions = 0;
  float loss = 0;

  for (int i = 0; i < count; i++) {
    if (!graft_progress_report(progress, GRAFT_PHASE_VALIDATING, i, count, NULL, error))
      return FALSE;

    const GraftBatch *probe = graft_dataloader_validation_batch(validator->loader, i, error);
    if (probe == NULL ||
        !graft_batch_submit(probe, pipeline, GRAFT_WORK_EVALUATE, &loss, progress->cancellable,
                            error) ||
        !graft_engine_wait(pipeline->engine, error) || !graft_pipeline_check_model(pipeline, error))
      return FALSE;
    sum += loss;
    of_actions += acts ? probe->motion.losses[0] : 0;
  }
  row->validation_loss = (float) (sum / count);
  if (acts) {
    row->video_validation_loss = (float) ((sum - of_actions) / count);
    row->action_validation_loss = (float) (of_actions / count);
  }
  graft_channel_send(validator->channel,
                     (GraftEvent){GRAFT_EVENT_VALIDATION, .step = row->step, .metric = *row});
  return TRUE;
}

typedef struct {
  const GraftLatentPreviewer *previewer;
  const GraftChannel *channel;
  GraftEvent about;
} Watcher;

static void
send_preview(gpointer data, const float *latents, GraftShape shape)
{
  Watcher *watcher = data;
  g_autoptr(GraftImage) sketch = graft_latent_previewer_decode(watcher->previewer, latents, shape);

  watcher->about.kind = GRAFT_EVENT_LATENT_PREVIEW;
  watcher->about.image = sketch;
  graft_channel_send(watcher->channel, watcher->about);
}

GraftImage *
graft_generate_with_previews(GraftPipeline *pipeline, GraftSamplerCache *cache,
                             const GraftOptions *options, const GraftSampleSpec *sample_spec,
                             const GraftChannel *channel, GraftEvent about, const char *trace,
                             GError **error)
{
  if (channel->wants_previews && cache->previewer == NULL) {
    cache->previewer = graft_latent_previewer_new(pipeline, channel->progress.cancellable, error);
    if (cache->previewer == NULL)
      return NULL;
  }

  Watcher watcher = {cache->previewer, channel, about};
  GraftSampleRequest request = {cache,
                                options,
                                sample_spec,
                                about.text,
                                about.index,
                                &channel->progress,
                                cache->previewer != NULL ? send_preview : NULL,
                                &watcher,
                                trace};
  return graft_sampler_generate(pipeline, &request, error);
}

gboolean
graft_sample_save(const GraftImage *image, const GraftOptions *options, const char *path,
                  GError **error)
{
  return image->size.frames > 0 ? graft_animation_save(image, options->frame_rate, path, error)
                                : graft_image_save_png(image, path, error);
}

/* The run folder keeps what its samples of an edit or a clip start from, as the model sees it. */
static gboolean
save_sources(const GraftOptions *options, const GraftSampleSpec *sample_spec, GError **error)
{
  for (int i = 0; i < GRAFT_MAX_REFERENCES; i++) {
    g_autofree char *path = graft_run_source_path(options, i);
    g_autoptr(GraftImage) image =
      i < sample_spec->shape.n_references
        ? graft_image_from_floats(sample_spec->references[i], sample_spec->shape.references[i])
      : i == 0 && sample_spec->first_frame != NULL
        ? graft_image_from_floats(
            sample_spec->first_frame,
            (GraftSize){sample_spec->shape.size.width, sample_spec->shape.size.height, 0})
        : NULL;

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

gboolean
graft_validator_encode_prompts(GraftValidator *validator, GError **error)
{
  const GraftSetup *setup = validator->setup;
  g_auto(GStrv) prompts = list_prompts(setup->options);

  if (graft_model_acts(setup->model))
    return graft_rollout_validation_encode_prompts(validator, error);
  return setup->sample_spec == NULL ||
         graft_sampler_encode_prompts(graft_setup_sampling_pipeline(setup), &validator->cache,
                                      setup->options, (const char *const *) prompts,
                                      validator->channel->progress.cancellable, error);
}

gboolean
graft_pin_weights(GraftPipeline *pipeline, const GraftChannel *channel, GError **error)
{
  gsize unpinned = 0;

  if (!graft_engine_pin(pipeline->engine, &unpinned, &channel->progress, error))
    return FALSE;
  if (pipeline->device->gpu >= 0)
    graft_model_rest(pipeline->model, GRAFT_NETWORK_DENOISER);

  g_autofree char *size = g_format_size_full(unpinned, G_FORMAT_SIZE_IEC_UNITS);
  if (unpinned > 0)
    graft_channel_notice(channel,
                         _("%s of memory could not be pinned, so copies to the graphics card are "
                           "slower. Close other programs, or set a lower --ram."),
                         size);
  return TRUE;
}

gboolean
graft_validator_sample(GraftValidator *validator, int step, gboolean only_missing, GError **error)
{
  const GraftOptions *options = validator->setup->options;
  GraftPipeline *pipeline = graft_setup_sampling_pipeline(validator->setup);
  g_auto(GStrv) prompts = list_prompts(options);

  if (graft_model_acts(pipeline->model))
    return graft_rollout_validation_sample(validator, step, only_missing, error);
  if (options->train_text_encoder) /* it has learned since it last read them */
    g_clear_pointer(&validator->cache.encodings, g_hash_table_unref);
  if (!save_sources(options, validator->setup->sample_spec, error) ||
      !graft_validator_encode_prompts(validator, error))
    return FALSE;
  for (int i = 0; prompts[i] != NULL; i++) {
    const char *prompt = prompts[i];
    g_autofree char *path = graft_run_sample_path(options, step, i);
    GraftEvent event = {GRAFT_EVENT_SAMPLE, .step = step, .index = i, .text = prompt};

    if (only_missing && g_file_test(path, G_FILE_TEST_EXISTS))
      continue;

    g_autoptr(GraftImage) image = graft_generate_with_previews(
      pipeline, &validator->cache, options, validator->setup->sample_spec, validator->channel,
      event, NULL, error);
    if (image == NULL || !graft_run_note_sample(options, step, i, prompt, error) ||
        !graft_sample_save(image, options, path, error))
      return FALSE;
    event.image = image;
    event.path = path;
    graft_channel_send(validator->channel, event);
  }
  graft_pipeline_rest_encoders(validator->setup->pipeline);
  return TRUE;
}
