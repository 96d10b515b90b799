#include "models/policy.h"

int
graft_count_chunks(const GraftModel *model, const GraftBatchShape *shape)
{
  if (shape->pass != GRAFT_ROLLOUT_NONE)
    return shape->pass == GRAFT_ROLLOUT_ACT ? 1 : 0;
  return graft_chunk_at(model, graft_latent_frames(model, shape->size) - 1);
}

GraftShape
graft_action_shape(const GraftModel *model, const GraftBatchShape *shape)
{
  gint64 steps = (gint64) graft_count_chunks(model, shape) * model->video.chunk_actions;
  return GRAFT_SHAPE(shape->batch, steps, model->video.action_width);
}

GraftShape
graft_state_shape(const GraftModel *model, const GraftBatchShape *shape)
{
  return GRAFT_SHAPE(shape->batch, graft_count_chunks(model, shape), model->video.state_width);
}

void
graft_add_action_inputs(const GraftModel *model, GraftDenoiserInputs *in)
{
  if (in->shape->pass == GRAFT_ROLLOUT_NONE)
    graft_denoiser_add_input(in, "clean", in->latents->shape);
  if (in->shape->pass != GRAFT_ROLLOUT_OBSERVE) {
    graft_denoiser_add_input(in, "actions", graft_action_shape(model, in->shape));
    graft_denoiser_add_input(in, "states", graft_state_shape(model, in->shape));
  }
}

GraftTensor *
graft_kv_cache(GraftScope scope, const GraftBatchShape *shape, GraftTensor *x, gint64 tokens)
{
  GraftShape past = GRAFT_SHAPE(graft_batch(x), shape->past * tokens, graft_channels(x));
  g_autofree char *present_port = g_strconcat(GRAFT_PORT_PRESENT, scope.path, NULL);
  g_autofree char *past_port = g_strconcat(GRAFT_PORT_PAST, scope.path, NULL);

  if (shape->pass == GRAFT_ROLLOUT_OBSERVE)
    graft_graph_output(x, present_port);
  if (shape->past == 0)
    return x;
  return graft_op_join(graft_graph_input(scope.graph, past_port, x->type, past), x);
}
