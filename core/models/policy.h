/* A model that acts predicts a robot's actions together with its video, a chunk at a time. Training
 * shows it a whole window in one pass, each chunk at its own noise level and after the clean chunks
 * before it. A rollout alternates, as a robot does: it observes a chunk, then acts the next. */
#pragma once

#include "dataset/robot/robot.h"
#include "models/model.h"

typedef struct {
  GraftTensor *latents; /* like the noisy ones */
  GraftTensor *actions; /* [batch, chunks × actions in each, action width] */
} GraftJointPrediction;

struct GraftPolicy {
  /* In place of the denoiser's predict(). A pass that observes predicts nothing. */
  GraftJointPrediction (*predict)(GraftScope scope, const GraftDenoiserInputs *in);

  /* What a chunk's loss is multiplied by, besides its level's own weight. */
  float (*weigh)(float timestep);

  /* Whether step @index of @count asks the denoiser. If not, it takes the last prediction again. */
  gboolean (*runs_step)(int index, int count);
  const char *negative_prompt; /* unless one is given */

  /* The files, by their paths, that its makers' server wants beside @lora, which has the scale in B
   * and was trained on the checkpoint @base. */
  json_t *(*describe)(const GraftModel *model, const GraftLora *lora, const GraftRobot *robot,
                      const char *base);
};

/* Frames of latents in a chunk. */
static inline int
graft_chunk_length(const GraftModel *model)
{
  return model->video.chunk_frames / model->video.step;
}

/* Which noise level a window's frame of latents has: 0 for the first, and then its chunk's. */
static inline int
graft_chunk_at(const GraftModel *model, int frame)
{
  return (frame + graft_chunk_length(model) - 1) / graft_chunk_length(model);
}

/* The chunks whose actions a pass predicts. */
int graft_count_chunks(const GraftModel *model, const GraftBatchShape *shape);
GraftShape graft_action_shape(const GraftModel *model, const GraftBatchShape *shape);
GraftShape graft_state_shape(const GraftModel *model, const GraftBatchShape *shape);

/* Gives @in the ports "clean", "actions" and "states", where its pass takes them. */
void graft_add_action_inputs(const GraftModel *model, GraftDenoiserInputs *in);

/* What starts the ports of the KV cache. Those are in the graph's own precision. */
#define GRAFT_PORT_PRESENT "present:"
#define GRAFT_PORT_PAST "past:"

/* @x behind what earlier passes have kept under @scope's name, which is @tokens for each frame of
 * latents. A pass that observes keeps @x too. Outside a rollout, this is just @x. */
GraftTensor *graft_kv_cache(GraftScope scope, const GraftBatchShape *shape, GraftTensor *x,
                            gint64 tokens);
