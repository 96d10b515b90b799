/* Looks at the LoRA during a run: the loss at fixed noise, and the task's samples. It only reads
 * the master weights and has its own random numbers, so it cannot change the result. */
#pragma once

#include "train/data/dataloader.h"
#include "train/event.h"
#include "train/setup/setup.h"

/* The caller sets all but the last. */
struct GraftValidator {
  GraftSetup *setup;
  GraftDataLoader *loader;
  const GraftChannel *channel;
  GraftSampler sampler;
  gpointer task_data; /* for g_free() */
};

void graft_validator_clear(GraftValidator *validator);

/* Covers what the validation loss depends on, apart from the LoRA and rounding. */
GraftDigest graft_validation_digest(const GraftSetup *setup);

/* Sets row->validation_loss, and its parts if it has any. */
gboolean graft_validator_measure(GraftValidator *validator, GraftMetric *row, GError **error);
