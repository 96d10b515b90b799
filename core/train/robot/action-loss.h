/* The joint loss of a model that acts: that of its video plus that of its actions. */
#pragma once

#include "runtime/batch.h"

/* Records the denoiser for @kind of work, and what follows it. Only a rollout predicts. */
void graft_action_loss_record(const GraftModel *model, GraftScope scope, GraftWorkKind kind,
                              GraftDenoiserInputs *in, GraftCapabilities capabilities);

/* Makes a sample's inputs and targets from its clean latents, its clean actions and the noise of
 * both. @levels are for the first frame and then each chunk. Only the first @joints of an action
 * count. Returns the mean of the levels' timesteps and weights. */
GraftNoiseLevel graft_action_loss_add_noise(GraftBatch *batch, const GraftModel *model, int slot,
                                            const GraftNoiseLevel *levels, int joints);
