/* Generating samples from prompts, for a job that shows them. */
#pragma once

#include "runtime/sampler.h"
#include "train/event.h"

/* Generates one sample, with latent previews on the way if @channel wants them. @about is the event
 * that will announce it, and has its index. Without @settings, its text is the prompt. */
GraftImage *graft_generate(GraftSampler *sampler, const GraftChannel *channel, GraftEvent about,
                           const GraftPrompt *settings, const char *trace, GError **error);

/* An image as PNG, and a video as animated WebP. */
gboolean graft_sample_save(const GraftImage *image, const GraftOptions *options, const char *path,
                           GError **error);
