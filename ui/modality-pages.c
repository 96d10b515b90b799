#include "modality-pages.h"

#include "robot/robot-views.h"

#define IMAGE_KEYS ":resolution flip prompt :class-prompt class-images class-count prior-weight"
#define OF_FILES                                                                         \
  .add_text = N_("Drop a folder here, or choose one. Graft never changes your images."), \
  .review_keys = ":sample-prompt*", .losses_title = N_("Images")

static const GraftModalityPages pages[GRAFT_N_MODALITIES] = {
  [GRAFT_MODALITY_IMAGES] = {N_("Add Your Dataset"), .training_keys = IMAGE_KEYS, OF_FILES},
  [GRAFT_MODALITY_VIDEO] = {N_("Add Your Video Clips"), .training_keys = ":frames* " IMAGE_KEYS,
                            OF_FILES},
  [GRAFT_MODALITY_EPISODES] =
    {
      N_("Add Your Robot’s Dataset"),
      N_("Drop a LeRobot dataset here, or choose its folder: the one with “meta” and “data”."),
      .training_keys = ":augment accumulate frames",
      .review_keys = ":rollouts sample-every sample-every-epochs validate-every hold-out",
      .losses_title = N_("Episodes"),
      .export_title = N_("Export Policy"),
      .export_suffix = "-policy",
      .export = graft_robot_export,
      .dataset_page = "GraftRobotPage",
      .describe_run = graft_robot_describe_run,
      .outliers = N_("Episodes that stand out: %u"),
      .result_icon = "applications-engineering-symbolic",
      .result_title = N_("A Robot’s Policy"),
      .result_text = N_("Export makes a folder of the selected checkpoint, with the statistics and "
                        "settings that the robot’s server needs. Its rollouts are under Progress."),
    },
};

const GraftModalityPages *
graft_modality_pages(const GraftModality *modality)
{
  return &pages[modality - graft_modalities];
}
