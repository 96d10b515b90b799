/* The things that a job can do. Each returns its last event, or NULL if it fails. */
#pragma once

#include "train/event.h"

GraftEvent *graft_train(const GraftOptions *options, const GraftChannel *channel, GError **error);

/* Only downloads what the model lacks, and checks it. */
GraftEvent *graft_fetch(const GraftOptions *options, const GraftChannel *channel, GError **error);

/* Draws options->prompt, and saves it to options->output if that is set. */
GraftEvent *graft_sample(const GraftOptions *options, const GraftChannel *channel, GError **error);
