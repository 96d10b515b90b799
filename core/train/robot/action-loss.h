/* The joint loss of a robot policy: that of its video plus that of its actions. Its batches also
 * have the arrays "states", "clean_actions" and "action_noise", from which the rest follows. */
#pragma once

#include "runtime/objective.h"

extern const GraftObjective graft_action_objective;

/* Makes a sample's inputs and targets from its clean latents, its clean actions and the noise of
 * both. @levels are for the first frame and then each chunk. Only the first @joints of an action
 * count. Returns the mean of the levels' timesteps and weights. */
GraftNoiseLevel graft_action_loss_add_noise(GraftBatch *batch, const GraftModel *model, int sample,
                                            const GraftNoiseLevel *levels, int joints);
