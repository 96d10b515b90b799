#include "train/robot/rollout-validation.h"

#include "dataset/robot/robot.h"
#include "io/image/animation.h"
#include "models/policy.h"
#include "runs/rollout-file.h"
#include "runs/run-folder.h"
#include "train/data/augmentation.h"
#include "train/robot/rollout.h"

/* The items whose windows are rolled out: no more than there are. */
static GPtrArray *
list_windows(const GraftSetup *setup)
{
  GPtrArray *items =
    graft_collection_list_validation(setup->data.main, GRAFT_MIN_VALIDATION_SAMPLES);

  g_ptr_array_set_size(items, MIN((int) items->len, setup->options->rollouts));
  return items;
}

gboolean
graft_rollout_validation_plan(GraftSetup *setup, GError **error)
{
  const GraftTextSpec *text = &setup->model->text;
  GraftPipeline *pipeline = graft_setup_sampling_pipeline(setup);

  for (int capacity = text->step; capacity <= text->capacity; capacity += text->step)
    if (graft_pipeline_plan(setup->pipeline,
                            graft_text_encoding(setup->model, &(GraftBatchShape){0}, capacity).work,
                            error) == NULL)
      return FALSE;
  if (setup->data.main == NULL)
    return graft_rollout_plan(pipeline, setup->task->usual_size(setup), error);

  g_autoptr(GPtrArray) items = list_windows(setup);
  for (guint i = 0; i < items->len; i++) {
    GraftSize size = graft_item_bucket(items->pdata[i]);

    if (graft_pipeline_plan(setup->pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, size),
                            error) == NULL ||
        !graft_rollout_plan(pipeline, size, error))
      return FALSE;
  }
  return TRUE;
}

/* The validator keeps the negative prompt's embedding, padded with zeros. */
gboolean
graft_rollout_validation_encode_prompts(GraftValidator *validator, GError **error)
{
  const GraftSetup *setup = validator->setup;
  const GraftModel *model = setup->model;
  const char *prompt = graft_rollout_negative_prompt(model, setup->options);

  if (prompt == NULL)
    return TRUE;

  g_auto(GraftTokens) tokens = graft_model_tokenize(model, prompt);
  GraftEncoding encoding = graft_text_encoding(model, &(GraftBatchShape){0}, tokens.length);

  validator->task_data = g_new0(float, graft_text_count(model, model->text.capacity));
  if (!graft_pipeline_encode(setup->pipeline, &encoding, &(GraftSourceData){.tokens = &tokens},
                             validator->task_data, validator->channel->progress.cancellable, error))
    return FALSE;
  graft_network_evict(model->text_encoder);
  return TRUE;
}

/* @actions are normalised, and @count steps long. */
static gboolean
save_actions(const GraftSetup *setup, const GraftItem *item, const float *actions, int count,
             const char *sample_path, GError **error)
{
  const GraftSegment *segment = graft_image_file_segment(item->image);
  const GraftRobot *robot = segment->robot;
  GraftAugmentedItem plain = graft_augment_none(item);
  GraftCrop crop = graft_augmented_crop(&plain, item->image, setup->options);
  g_autofree float *predicted = g_new(float, (gsize) count * robot->actions.width);
  g_autofree float *recorded = g_new(float, (gsize) count * robot->actions.width);

  graft_segment_denormalise_actions(segment, crop, actions, predicted);
  graft_segment_denormalise_actions(segment, crop, NULL, recorded);
  return graft_rollout_write(&(GraftRollout){count, robot->actions.width, robot->rate,
                                             robot->actions.names, predicted, recorded},
                             sample_path, error);
}

static gboolean
roll_out(GraftValidator *validator, int step, int index, const char *path, GError **error)
{
  const GraftSetup *setup = validator->setup;
  const GraftVideoSpec *spec = &setup->model->video;
  const GraftProgress *progress = &validator->channel->progress;
  GraftPipeline *pipeline = graft_setup_sampling_pipeline(setup);
  const GraftBatch *window = graft_dataloader_validation_batch(validator->loader, index, error);

  if (window == NULL)
    return FALSE;

  const GraftItem *item = graft_dataloader_seen(validator->loader, 0).item;
  GraftSize size = window->conditions.shape.size;
  GraftShape shape = graft_action_shape(setup->model, &window->conditions.shape);
  g_autofree float *latents = g_new(float, graft_latent_count(setup->model, size));
  g_autofree float *actions = g_new(float, graft_shape_elements(shape));

  if (!graft_rollout_run(
        pipeline, &(GraftRolloutRequest){setup->options, window, validator->task_data, progress},
        latents, actions, error))
    return FALSE;

  g_autofree char *name = g_path_get_basename(item->image->path);
  g_autofree char *title = g_strconcat(name, ": ", item->image->own_caption, NULL);
  double rate =
    graft_image_file_segment(item->image)->robot->rate * spec->chunk_frames / spec->chunk_actions;
  g_autoptr(GraftImage) video =
    graft_pipeline_decode_image(pipeline, latents, size, progress->cancellable, error);
  if (video == NULL || !save_actions(setup, item, actions, (int) shape.dims[1], path, error) ||
      !graft_run_note_sample(setup->options, step, index, g_strchomp(title), error) ||
      !graft_animation_save(video, rate, path, error))
    return FALSE;
  graft_channel_send(validator->channel,
                     (GraftEvent){GRAFT_EVENT_SAMPLE, .step = step, .index = index, .text = title,
                                  .path = path, .image = video});
  return TRUE;
}

gboolean
graft_rollout_validation_sample(GraftValidator *validator, int step, gboolean only_missing,
                                GError **error)
{
  const GraftOptions *options = validator->setup->options;
  g_autoptr(GPtrArray) items = list_windows(validator->setup);

  for (int index = 0; index < (int) items->len; index++) {
    g_autofree char *path = graft_run_sample_path(options, step, index);

    if (!(only_missing && g_file_test(path, G_FILE_TEST_EXISTS)) &&
        !roll_out(validator, step, index, path, error))
      return FALSE;
  }
  return TRUE;
}
