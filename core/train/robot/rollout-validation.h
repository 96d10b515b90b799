/* The samples of a run on episodes: rollouts on the windows that the validation loss is measured
 * on, each saved as a video and a file of actions. */
#pragma once

#include "train/validator.h"

/* A model that acts has rollouts and no prompts, and any other the reverse. */
void graft_rollout_validation_settle(GraftOptions *options, const GraftModel *model);

/* Plans the rollouts, if the run has any. */
gboolean graft_rollout_validation_plan(GraftSetup *setup, GError **error);

/* As graft_validator_encode_prompts() and graft_validator_sample(). */
gboolean graft_rollout_validation_encode_prompts(GraftValidator *validator, GError **error);
gboolean graft_rollout_validation_sample(GraftValidator *validator, int step, gboolean only_missing,
                                         GError **error);
