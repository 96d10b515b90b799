/* The samples of a run on episodes: rollouts on the windows that the validation loss is measured
 * on, each saved as a video and a file of actions. */
#pragma once

#include "train/validator.h"

/* A model that acts has rollouts and no prompts, and any other the reverse. */
void graft_rehearsal_settle(GraftOptions *options, const GraftModel *model);

/* Plans the rollouts, if the run has any. */
gboolean graft_rehearsal_plan(GraftSetup *setup, GError **error);

/* As graft_validator_read() and graft_validator_draw(). */
gboolean graft_rehearsal_read(GraftValidator *validator, GError **error);
gboolean graft_rehearsal_draw(GraftValidator *validator, int step, gboolean only_missing,
                              GError **error);
