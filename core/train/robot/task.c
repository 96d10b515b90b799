/* Training a robot policy on recorded episodes. Its samples are rollouts on the windows that the
 * validation loss is measured on, each saved as a video and a file of actions. */
#include "dataset/robot/robot.h"
#include "io/image/animation.h"
#include "models/policy.h"
#include "runs/rollout-file.h"
#include "runs/run-folder.h"
#include "train/data/augmentation.h"
#include "train/robot/action-loss.h"
#include "train/robot/policy-export.h"
#include "train/robot/rollout.h"
#include "train/setup/resolve.h"
#include "train/validator.h"

/* It has rollouts in place of prompts. */
static void
resolve(GraftOptions *options)
{
  graft_options_set_key(options, "sample-prompt", "", NULL);
  options->rollouts = graft_options_count_rollouts(options, TRUE);
}

static GraftSize
usual_size(const GraftSetup *setup)
{
  const GraftVideoSpec *video = &setup->model->video;
  return (GraftSize){video->canvas_width, video->canvas_height, setup->options->frames};
}

/* The items whose windows are rolled out: no more than there are. */
static GPtrArray *
list_windows(const GraftSetup *setup)
{
  GPtrArray *items =
    graft_collection_list_validation(setup->data.main, GRAFT_MIN_VALIDATION_SAMPLES);

  g_ptr_array_set_size(items, MIN((int) items->len, setup->options->rollouts));
  return items;
}

static gboolean
plan_samples(GraftSetup *setup, GError **error)
{
  const GraftTextSpec *text = &setup->model->text;
  GraftPipeline *pipeline = graft_setup_sampling_pipeline(setup);

  for (int capacity = text->step; capacity <= text->capacity; capacity += text->step)
    if (graft_pipeline_plan(setup->pipeline,
                            graft_text_encoding(setup->model, &(GraftBatchShape){0}, capacity).work,
                            error) == NULL)
      return FALSE;
  if (setup->data.main == NULL)
    return graft_rollout_plan(pipeline, usual_size(setup), error);

  g_autoptr(GPtrArray) items = list_windows(setup);
  GRAFT_FOR_EACH (const GraftItem, item, items) {
    GraftSize size = graft_item_bucket(item);

    if (graft_pipeline_plan(setup->pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, size),
                            error) == NULL ||
        !graft_rollout_plan(pipeline, size, error))
      return FALSE;
  }
  return TRUE;
}

/* The validator keeps the negative prompt's embedding, padded with zeros. */
static gboolean
encode_prompts(GraftValidator *validator, GError **error)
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

static gboolean
sample(GraftValidator *validator, int step, gboolean only_missing, GError **error)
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

static gboolean
check_prompting(const GraftModel *model, GError **error)
{
  return graft_refuse(error,
                      _("%s generates only from a robot’s episodes. Train it with --rollouts to "
                        "see what it predicts."),
                      model->title);
}

static char *
write_statistics(const GraftSetup *setup)
{
  return graft_robot_write_statistics(graft_collection_robot(setup->data.main));
}

/* The heads have learned what −1 and 1 stand for, so other episodes must not change that. */
static void
restore_statistics(const GraftSetup *setup, const char *saved, GPtrArray *notices)
{
  GraftRobot *robot = graft_collection_robot(setup->data.main);
  g_autofree char *measured = write_statistics(setup);

  if (g_str_equal(measured, saved))
    return;
  graft_add_message(
    notices, "%s",
    graft_robot_read_statistics(robot, saved, setup->options->relative_actions)
      ? _("The episodes now have other statistics. The run keeps those that it began with.")
      : _("The states or actions are not those of the checkpoint, so they are scaled anew "
          "and have to be learned again."));
}

static void
warn(const GraftSetup *setup, GPtrArray *warnings)
{
  const GraftOptions *options = setup->options;
  g_autofree char *statistics = write_statistics(setup);

  if (graft_collection_robot(setup->data.main)->has_splits)
    graft_add_message(warnings, _("The dataset has several splits, and all are trained on. To keep "
                                  "one for testing, divide the dataset with LeRobot."));
  if (options->init_lora != NULL && !options->resume &&
      g_strcmp0(statistics, setup->extras.statistics) != 0)
    graft_add_message(warnings,
                      _("States and actions are scaled by this dataset’s statistics. Where "
                        "--init-lora had others, its actions are off until it has adjusted."));
}

const GraftTask graft_robot_task = {
  .name = "robot",
  .objective = &graft_action_objective,
  .unused_options = GRAFT_STRINGS("frame-rate", "retime", "frame-buckets", "clip-window", "flip",
                                  "crop", "resolutions"),
  .caches_latents = FALSE, /* no window of an episode comes twice */
  .resolve = resolve,
  .usual_size = usual_size,
  .plan_samples = plan_samples,
  .encode_prompts = encode_prompts,
  .sample = sample,
  .count_passes = graft_rollout_count_passes,
  .check_prompting = check_prompting,
  .count_ram = graft_rollout_count_bytes,
  .warn = warn,
  .write_statistics = write_statistics,
  .restore_statistics = restore_statistics,
  .describe_lora = graft_policy_describe,
  .export_folder = GRAFT_RUN_POLICY,
  .export = graft_policy_save,
};
