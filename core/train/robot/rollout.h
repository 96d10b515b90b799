/* Running a policy as a robot does. For each chunk it denoises video and actions from what
 * it has observed, and then observes what really happened. The keys and values of what it has
 * observed wait on the host between passes, so they take no device memory from training. */
#pragma once

#include "train/setup/setup.h"

typedef struct {
  const GraftOptions *options; /* resolved */
  const GraftBatch *window;    /* one sample: what was recorded, its instruction and its noise */
  const float *negative;       /* the negative prompt, encoded and padded; NULL without guidance */
  const GraftProgress *progress;
} GraftRolloutRequest;

/* NULL if there is no guidance. */
const char *graft_rollout_negative_prompt(const GraftModel *model, const GraftOptions *options);

/* For windows of @size, or with fewer chunks. */
gboolean graft_rollout_plan(GraftPipeline *pipeline, GraftSize size, GError **error);

/* Fills @latents and @actions, which are shaped like the window's. The first frame is given. */
gboolean graft_rollout_run(GraftPipeline *pipeline, const GraftRolloutRequest *request,
                           float *latents, float *actions, GError **error);

/* For the forecast of one rollout: its passes through the denoiser, and its KV caches' bytes. */
int graft_rollout_count_passes(const GraftSetup *setup, GraftSize size);
guint64 graft_rollout_count_bytes(const GraftSetup *setup);
