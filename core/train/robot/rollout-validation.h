/* The samples of a run on episodes: rollouts on the windows that the validation loss is measured
 * on, each saved as a video and a file of actions. These are hooks of train/task.h. */
#pragma once

#include "train/validator.h"

gboolean graft_rollout_validation_plan(GraftSetup *setup, GError **error);
gboolean graft_rollout_validation_encode_prompts(GraftValidator *validator, GError **error);
gboolean graft_rollout_validation_sample(GraftValidator *validator, int step, gboolean only_missing,
                                         GError **error);
