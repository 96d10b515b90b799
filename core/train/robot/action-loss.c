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

/* Only a rollout predicts. */
static GraftTensor *
record(const GraftModel *model, GraftScope scope, GraftWorkKind kind, GraftDenoiserInputs *in)
{
  graft_add_action_inputs(model, in);

  GraftJointPrediction prediction = model->family->policy->predict(scope, in);
  if (in->shape->pass == GRAFT_ROLLOUT_ACT) {
    graft_graph_output(graft_op_cast(prediction.latents, GRAFT_F32), "prediction");
    graft_graph_output(graft_op_cast(prediction.actions, GRAFT_F32), "action_prediction");
  }
  if (kind == GRAFT_WORK_PREDICT)
    return NULL;

  GraftTensor *weights = input(scope.graph, "weights", GRAFT_SHAPE(in->shape->batch));
  GraftTensor *video = weighted_loss(prediction.latents, "mask_roots", "target", weights);
  GraftTensor *actions =
    weighted_loss(prediction.actions, "action_roots", "action_target", weights);
  GraftTensor *losses = graft_op_add(video, actions);

  if (kind == GRAFT_WORK_EVALUATE)
    graft_graph_output(actions, "part_losses");
  return losses;
}

static gsize
count_each(GraftShape shape)
{
  return graft_shape_elements(shape) / shape.dims[0];
}

static void
add_arrays(GraftBatch *batch, const GraftModel *model)
{
  const GraftBatchShape *shape = &batch->conditions.shape;

  for (const char *const *name =
         GRAFT_STRINGS("clean_actions", "action_noise", "actions", "action_target", "action_roots");
       *name != NULL; name++)
    graft_batch_add_array(batch, *name, count_each(graft_action_shape(model, shape)));
  graft_batch_add_array(batch, "states", count_each(graft_state_shape(model, shape)));
  graft_batch_add_array(batch, "part_losses", 1);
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
graft_action_loss_add_noise(GraftBatch *batch, const GraftModel *model, int sample,
                            const GraftNoiseLevel *levels, int joints)
{
  const GraftBatchShape *shape = &batch->conditions.shape;
  Signal video = {batch->latents, batch->noise, batch->noisy, batch->target, batch->mask_roots};
  Signal actions = {graft_batch_array(batch, "clean_actions"),
                    graft_batch_array(batch, "action_noise"), graft_batch_array(batch, "actions"),
                    graft_batch_array(batch, "action_target"),
                    graft_batch_array(batch, "action_roots")};
  int frames = graft_latent_frames(model, shape->size), chunks = graft_count_chunks(model, shape);
  gsize in_frame = graft_latent_count(model, shape->size) / frames;
  gsize width = model->video.action_width, in_chunk = model->video.chunk_actions * width;
  gsize latent = (gsize) sample * frames * in_frame, action = (gsize) sample * chunks * in_chunk;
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
    batch->info[sample].chunk_timesteps[chunk] = level.timestep;
    mean.timestep += level.timestep * (float) length / (float) frames;
    mean.weight += weight * (float) length / (float) frames;
  }
  return mean;
}

static GraftNoiseLevel
add_noise(GraftBatch *batch, const GraftModel *model, int sample, const GraftSampleOrigin *origin)
{
  const GraftSegment *segment = graft_image_file_segment(origin->item->image);
  const GraftBatchShape *shape = &batch->conditions.shape;
  gsize states = count_each(graft_state_shape(model, shape)),
        actions = count_each(graft_action_shape(model, shape));
  GraftNoiseLevel levels[1 + GRAFT_MAX_CHUNKS] = {0};

  graft_segment_load_actions(segment, origin->crop,
                             graft_batch_array(batch, "states") + sample * states,
                             graft_batch_array(batch, "clean_actions") + sample * actions);
  graft_random_normals(graft_random(origin->noise.key, GRAFT_RANDOM_NOISE, 0, 0),
                       graft_batch_array(batch, "action_noise") + sample * actions, actions);
  for (int i = 0, count = 1 + graft_count_chunks(model, shape); i < count; i++)
    levels[i] = origin->level(origin->data, i, count);
  return graft_action_loss_add_noise(batch, model, sample, levels, segment->robot->actions.width);
}

static void
trace(const GraftBatch *batch, const GraftModel *model, GraftTensorWriter *file)
{
  const GraftBatchShape *shape = &batch->conditions.shape;
  gsize count = 1 + graft_count_chunks(model, shape);
  float *timesteps =
    graft_tensor_writer_add_new(file, GRAFT_SHAPE(shape->batch, count), "chunk_timesteps");

  for (int sample = 0; sample < shape->batch; sample++)
    memcpy(timesteps + sample * count, batch->info[sample].chunk_timesteps, count * sizeof(float));
  graft_tensor_writer_add(file, graft_state_shape(model, shape), graft_batch_array(batch, "states"),
                          "states");
  graft_tensor_writer_add(file, graft_action_shape(model, shape),
                          graft_batch_array(batch, "clean_actions"), "actions");
  graft_tensor_writer_add(file, graft_action_shape(model, shape),
                          graft_batch_array(batch, "action_noise"), "action_noise");
}

const GraftObjective graft_action_objective = {record, add_arrays, add_noise, trace};
