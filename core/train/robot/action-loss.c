#include "train/robot/action-loss.h"

#include "models/policy.h"

#include <math.h>

static GraftTensor *
input(GraftGraph *graph, const char *port, GraftShape shape)
{
  return graft_graph_input(graph, port, GRAFT_F32, shape);
}

/* Each element's weight comes in as a mask does: its root multiplies prediction and target. */
static GraftTensor *
weighted_loss(GraftTensor *prediction, const char *roots, const char *target, GraftTensor *weights)
{
  GraftGraph *graph = prediction->graph;

  prediction = graft_op_gated(input(graph, roots, prediction->shape),
                              graft_op_cast(prediction, GRAFT_F32), GRAFT_IDENTITY);
  return graft_op_loss(prediction, input(graph, target, prediction->shape), weights);
}

void
graft_action_loss_record(const GraftModel *model, GraftScope scope, GraftWorkKind kind,
                         GraftDenoiserInputs *in, GraftCapabilities capabilities)
{
  GraftGraph *graph = scope.graph;
  GraftShape each = GRAFT_SHAPE(in->shape->batch);

  graft_add_motion_inputs(model, in);

  GraftJointPrediction prediction = model->family->policy->predict(model, scope, in);
  if (in->shape->pass == GRAFT_ROLLOUT_ACT) {
    graft_graph_output(graft_op_cast(prediction.latents, GRAFT_F32), "prediction");
    graft_graph_output(graft_op_cast(prediction.actions, GRAFT_F32), "action_prediction");
  }
  if (kind == GRAFT_WORK_PREDICT) {
    graft_graph_simplify(graph, capabilities);
    return;
  }

  GraftTensor *weights = input(graph, "weights", each);
  GraftTensor *video = weighted_loss(prediction.latents, "mask_roots", "target", weights);
  GraftTensor *actions =
    weighted_loss(prediction.actions, "action_roots", "action_target", weights);
  GraftTensor *losses = graft_op_add(video, actions);

  if (kind == GRAFT_WORK_EVALUATE)
    graft_graph_output(actions, "action_losses");
  graft_graph_output(losses, "losses");
  graft_graph_simplify(graph, capabilities);
  if (kind == GRAFT_WORK_TRAIN)
    graft_graph_derive(losses, input(graph, "shares", each));
}

/* The arrays of either the video or the actions. */
typedef struct {
  const float *clean, *noise;
  float *noisy, *target, *roots;
} Signal;

static void
mix(Signal signal, gsize at, GraftNoiseLevel level, float root)
{
  signal.noisy[at] = level.input.data * signal.clean[at] + level.input.noise * signal.noise[at];
  signal.target[at] =
    root * (level.target.data * signal.clean[at] + level.target.noise * signal.noise[at]);
  signal.roots[at] = root;
}

GraftNoiseLevel
graft_action_loss_add_noise(GraftBatch *batch, const GraftModel *model, int slot,
                            const GraftNoiseLevel *levels, int joints)
{
  const GraftBatchShape *frame = &batch->conditions.shape;
  const GraftBatchMotion *motion = &batch->motion;
  Signal video = {batch->latents, batch->noise, batch->noisy, batch->target, batch->mask_roots};
  Signal actions = {motion->actions, motion->noise, motion->noisy, motion->target, motion->roots};
  int frames = graft_latent_frames(model, frame->size), chunks = graft_count_chunks(model, frame);
  gsize in_frame = graft_latent_count(model, frame->size) / frames;
  gsize width = model->video.action_width, in_chunk = model->video.chunk_actions * width;
  gsize latent = (gsize) slot * frames * in_frame, action = (gsize) slot * chunks * in_chunk;
  GraftNoiseLevel mean = {0};

  for (int chunk = 0; chunk <= chunks; chunk++) {
    GraftNoiseLevel level = levels[chunk];
    float weight = level.weight * model->family->policy->weigh(level.timestep),
          root = sqrtf(weight);
    int length = chunk > 0 ? graft_chunk_length(model) : 1;

    for (gsize i = 0; i < length * in_frame; i++)
      mix(video, latent++, level, root);
    for (gsize i = 0; chunk > 0 && i < in_chunk; i++)
      mix(actions, action++, level, i % width < (gsize) joints ? root : 0);
    batch->info[slot].chunk_timesteps[chunk] = level.timestep;
    mean.timestep += level.timestep * (float) length / (float) frames;
    mean.weight += weight * (float) length / (float) frames;
  }
  return mean;
}
