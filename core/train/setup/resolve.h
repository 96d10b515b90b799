/* From options to a model, and from the model to the options that were left on auto. */
#pragma once

#include "models/loader.h"
#include "runtime/device.h"

/* Its weights are stored as @device reads them, if there is one. */
GraftModel *graft_options_open_model(const GraftOptions *options, const GraftDevice *device,
                                     GraftLoadDepth depth, const GraftProgress *progress,
                                     GError **error);
gboolean graft_options_resolve(GraftOptions *options, const GraftModel *model, GraftDevice *device,
                               GError **error);

static inline gboolean
graft_options_can_sample(const GraftOptions *options)
{
  return (options->sample_prompts[0] != NULL || options->rollouts > 0) &&
         options->sample_steps != 0 && (options->sample_every > 0 || options->sample_epochs > 0);
}

/* What --rollouts comes to, for a run that @has_rollouts or has not. */
static inline int
graft_options_count_rollouts(const GraftOptions *options, gboolean has_rollouts)
{
  return !has_rollouts ? 0 : options->rollouts != GRAFT_AUTO ? options->rollouts : 1;
}
