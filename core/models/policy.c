#include "models/policy.h"

int
graft_count_chunks(const GraftModel *model, const GraftFrame *frame)
{
  if (frame->turn != GRAFT_TURN_NONE)
    return frame->turn == GRAFT_TURN_ACT ? 1 : 0;
  return graft_chunk_at(model, graft_latent_frames(model, frame->size) - 1);
}

GraftShape
graft_action_shape(const GraftModel *model, const GraftFrame *frame)
{
  gint64 steps = (gint64) graft_count_chunks(model, frame) * model->clips.chunk_actions;
  return GRAFT_SHAPE(frame->batch, steps, model->clips.action_width);
}

GraftShape
graft_state_shape(const GraftModel *model, const GraftFrame *frame)
{
  return GRAFT_SHAPE(frame->batch, graft_count_chunks(model, frame), model->clips.state_width);
}

static GraftTensor *
input(GraftGraph *graph, const char *port, GraftShape shape)
{
  return graft_op_cast(graft_graph_input(graph, port, GRAFT_F32, shape), graph->precision);
}

void
graft_add_motion_inputs(const GraftModel *model, GraftDenoiserInputs *in)
{
  GraftGraph *graph = in->latents->graph;

  if (in->frame->turn == GRAFT_TURN_NONE)
    in->motion.clean = input(graph, "clean", in->latents->shape);
  if (in->frame->turn != GRAFT_TURN_OBSERVE) {
    in->motion.actions = input(graph, "actions", graft_action_shape(model, in->frame));
    in->motion.states = input(graph, "states", graft_state_shape(model, in->frame));
  }
}

static const char *
name_port(GraftScope scope, const char *start)
{
  g_autofree char *name = g_strconcat(start, scope.path, NULL);
  return g_string_chunk_insert(scope.graph->names, name);
}

GraftTensor *
graft_recall(GraftScope scope, const GraftFrame *frame, GraftTensor *x, gint64 tokens)
{
  GraftShape past = GRAFT_SHAPE(graft_batch(x), frame->past * tokens, graft_channels(x));

  if (frame->turn == GRAFT_TURN_OBSERVE)
    graft_graph_output(x, name_port(scope, GRAFT_PORT_KEPT));
  if (frame->past == 0)
    return x;
  return graft_op_join(
    graft_graph_input(scope.graph, name_port(scope, GRAFT_PORT_RECALLED), x->type, past), x);
}
