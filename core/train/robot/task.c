/* Training a robot policy on recorded episodes. */
#include "dataset/robot/robot.h"
#include "runs/run-folder.h"
#include "train/robot/action-loss.h"
#include "train/robot/policy-export.h"
#include "train/robot/rollout-validation.h"
#include "train/robot/rollout.h"
#include "train/setup/resolve.h"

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
  .repeats_latents = FALSE, /* no window of an episode comes twice */
  .resolve = resolve,
  .usual_size = usual_size,
  .plan_samples = graft_rollout_validation_plan,
  .encode_prompts = graft_rollout_validation_encode_prompts,
  .sample = graft_rollout_validation_sample,
  .count_passes = graft_rollout_count_passes,
  .check_prompting = check_prompting,
  .count_ram = graft_rollout_count_bytes,
  .warn = warn,
  .write_statistics = write_statistics,
  .restore_statistics = restore_statistics,
  .describe_lora = graft_policy_describe,
  .export_path = graft_run_policy_path,
  .export = graft_policy_save,
};
