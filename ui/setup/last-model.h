/* The model that was last chosen, with its parts. Goals that need the same of a model share one. */
#pragma once

#include "setup/goals.h"

#define GRAFT_MODEL_KEYS \
  GRAFT_STRINGS("model", "text-encoder", "text-encoder-2", "vae", "tokenizer", "variant")

/* All of them, as they are now. */
GVariant *graft_last_models_load(void);

/* Sets the model's options to those in @models, unless there are none or a file has gone. */
void graft_last_model_recall(GVariant *models, const GraftGoal *goal, GraftOptions *options);
void graft_last_model_save(const GraftGoal *goal, const GraftOptions *options);
