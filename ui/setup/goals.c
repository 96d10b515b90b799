#include "setup/goals.h"

#include "train/setup/defaults.h"

#define OF_FILES(kind) \
  .modality = &graft_modalities[kind], .no_dataset = N_("Choose a folder of images.")

const GraftGoal graft_goals[] = {
  {"person", "avatar-default-symbolic", N_("A person"),
   N_("10 to 30 photos, with different angles, light and backgrounds."),
   OF_FILES(GRAFT_MODALITY_IMAGES)},
  {"object", "package-x-generic-symbolic", N_("An object or an animal"),
   N_("5 to 20 photos of it, in different places."), OF_FILES(GRAFT_MODALITY_IMAGES)},
  {"style", "applications-graphics-symbolic", N_("A style"),
   N_("20 or more images of different things, captioned by what they show."),
   OF_FILES(GRAFT_MODALITY_IMAGES)},
  {GRAFT_GOAL_EDIT, "view-dual-symbolic", N_("An edit, from pairs of images"),
   N_("20 or more images, each before and after the same kind of change."),
   OF_FILES(GRAFT_MODALITY_IMAGES), .capability = GRAFT_MODEL_EDITS,
   .unsuited = N_("This model cannot edit images. Choose one that can, or another goal.")},
  {GRAFT_GOAL_MOTION, "camera-video-symbolic", N_("A motion, from video clips"),
   N_("10 to 50 video clips of a few seconds that show it. Images may be among them."),
   OF_FILES(GRAFT_MODALITY_VIDEO),
   .unsuited = N_("This model cannot generate videos. Choose one that can, or another goal.")},
  {GRAFT_GOAL_ROBOT, "applications-engineering-symbolic", N_("A robot’s tasks"),
   N_("A LeRobot dataset, with up to three cameras. This needs several large GPUs, or weeks."),
   &graft_modalities[GRAFT_MODALITY_EPISODES],
   .no_dataset = N_("Choose the folder of a LeRobot dataset."),
   .unsuited = N_("This model cannot learn actions. Choose one that can, or another goal."),
   .exclusive = N_("This model is for robots. Choose another model, or the robot goal.")},
  {0},
};

gboolean
graft_goal_suits(const GraftGoal *goal, const GraftCatalogueEntry *entry)
{
  const GraftModality *own = graft_modality_of_flags(entry->flags);

  return (entry->flags & goal->capability) == goal->capability &&
         (own == goal->modality || (!own->is_exclusive && goal->modality->capability == 0));
}

const GraftGoal *
graft_goal_find(const char *name)
{
  const GraftGoal *goal = graft_goals;

  while (!g_str_equal(goal->name, name))
    goal++;
  return goal;
}

const GraftGoal *
graft_goal_of_modality(const GraftModality *modality)
{
  const GraftGoal *goal = graft_goals;

  while (goal->modality != modality)
    goal++;
  return goal;
}
