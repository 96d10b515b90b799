#include "train/validator.h"

void
graft_validator_clear(GraftValidator *validator)
{
  graft_sampler_clear(&validator->sampler);
  g_clear_pointer(&validator->task_data, g_free);
}

GraftDigest
graft_validation_digest(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  g_autoptr(GPtrArray) items =
    graft_collection_list_validation(setup->data.main, GRAFT_MIN_VALIDATION_SAMPLES);
  g_autofree char *statistics = graft_setup_statistics(setup);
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
  if (statistics != NULL)
    digest = graft_digest_add_text(digest, statistics);
  GRAFT_FOR_EACH (const GraftItem, item, items) {
    GraftAugmentedItem plain = graft_augment_none(item);
    GraftItem once = {item->image, &(GraftConcept){.weight = 1}, .repeats = 1};
    g_autofree char *caption = graft_item_caption(item, plain.caption, options);

    digest = graft_digest_add_text(graft_item_digest(&once, digest), caption);
    digest =
      graft_digest_add(digest, &plain.bucketed.bucket, graft_size_bytes(plain.bucketed.bucket));
  }
  return digest;
}

gboolean
graft_validator_measure(GraftValidator *validator, GraftMetric *row, GError **error)
{
  const GraftProgress *progress = &validator->channel->progress;
  int count = graft_dataloader_count_validation(validator->loader);
  GraftPipeline *pipeline = validator->setup->pipeline;
  double sum = 0, of_part = 0;
  const float *part = NULL;
  float loss = 0;

  for (int i = 0; i < count; i++) {
    if (!graft_progress_report(progress, GRAFT_PHASE_VALIDATING, i, count, NULL, error))
      return FALSE;

    const GraftBatch *batch = graft_dataloader_validation_batch(validator->loader, i, error);
    if (batch == NULL ||
        !graft_batch_submit(batch, pipeline, GRAFT_WORK_EVALUATE, &loss, progress->cancellable,
                            error) ||
        !graft_runner_wait(pipeline->runner, error))
      return FALSE;
    sum += loss;
    part = graft_batch_array(batch, "part_losses");
    of_part += part != NULL ? *part : 0;
  }
  row->validation_loss = (float) (sum / count);
  if (part != NULL) {
    row->video_validation_loss = (float) ((sum - of_part) / count);
    row->action_validation_loss = (float) (of_part / count);
  }
  graft_channel_send(validator->channel,
                     (GraftEvent){GRAFT_EVENT_VALIDATION, .step = row->step, .metric = *row});
  return TRUE;
}
