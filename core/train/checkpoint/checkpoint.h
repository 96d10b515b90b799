/* A checkpoint is a LoRA that can be used as it is, and a state file to resume from. Randomness has
 * no state, so the parameter buffer and a few counters are all that there is. */
#pragma once

#include "train/optimizer.h"
#include "train/setup/setup.h"

/* States are several times a LoRA's size, so only the newest few are kept. */
#define GRAFT_KEPT_STATES 2

typedef struct {
  int step;
  GraftOptimizer optimizer;
} GraftTrainerState;

gboolean graft_checkpoint_save(const GraftSetup *setup, GraftTrainerState state, GError **error);

/* Loads the newest undamaged state into the engine. With none, @state stays as it is. Whatever the
 * user should know, such as options that have changed, is added to @notices. */
gboolean graft_checkpoint_restore(const GraftSetup *setup, GraftTrainerState *state,
                                  GPtrArray *notices, GError **error);

/* Makes the GPU use the kernels that it did for the newest undamaged state, whatever autotuning has
 * chosen since. This comes before the pipeline starts. */
void graft_checkpoint_follow_device(const GraftSetup *setup);
