/* Looks at the adapter during a run: the loss at fixed noise, and images from prompts. It reads
 * the masters and has random streams of its own, so it cannot change the result. */
#pragma once

#include "runtime/sampler.h"
#include "train/data/dataloader.h"
#include "train/event.h"

typedef struct {
  GraftSetup *setup;
  GraftDataLoader *loader;
  const GraftChannel *channel;
  GraftSamplerCache cache;
  float *negative; /* the encoded negative prompt of rollouts, or NULL */
} GraftValidator;

void graft_validator_clear(GraftValidator *validator);

/* Covers what the validation loss depends on, apart from the adapter and rounding. */
GraftDigest graft_validation_digest(const GraftSetup *setup);

/* Sets row->validation_loss, and its parts if it has any. */
gboolean graft_validator_measure(GraftValidator *validator, GraftMetric *row, GError **error);

/* Encodes the prompts ahead of drawing them, if the run draws. */
gboolean graft_validator_encode_prompts(GraftValidator *validator, GError **error);

/* Copies weights to pinned memory, and tells @channel if the system refuses some. */
gboolean graft_pin_weights(GraftPipeline *pipeline, const GraftChannel *channel, GError **error);

/* Draws each prompt, or with @only_missing those that have no file for @step yet. */
gboolean graft_validator_sample(GraftValidator *validator, int step, gboolean only_missing,
                                GError **error);

/* Draws one image, with sketches on the way if @channel wants them. @about says which it is. */
GraftImage *graft_generate_with_previews(GraftPipeline *pipeline, GraftSamplerCache *cache,
                                         const GraftOptions *options,
                                         const GraftSampleSpec *sample_spec,
                                         const GraftChannel *channel, GraftEvent about,
                                         const char *trace, GError **error);

/* A still as PNG, and a clip as animated WebP. */
gboolean graft_sample_save(const GraftImage *image, const GraftOptions *options, const char *path,
                           GError **error);
