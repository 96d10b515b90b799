#include "models/dreamzero/dreamzero.h"
#include "models/dreamzero/sequence.h"

typedef struct {
  GraftWanPass parent; /* its time is [batch, segments, …] */
  const GraftDreamZero *network;
  GraftSequence sequence;
  gint64 batch, width, chunk_actions;
} Pass;

static GraftTensor *
reshape(GraftTensor *x, GraftShape shape)
{
  return graft_op_tokens(x, 0, shape);
}

static GraftTensor *
two_layers(const Pass *pass, GraftScope scope, GraftTensor *x, gint64 width)
{
  x = graft_linear(graft_in(scope, "layer1"), x, pass->network->hidden_width);
  return graft_linear(graft_in(scope, "layer2"), graft_op_activate(x, GRAFT_RELU), width);
}

/* @count timesteps for each sample, all in a row. */
static GraftTensor *
timesteps(const Pass *pass, GraftScope scope, const char *port, gint64 count, GraftFill *fill)
{
  return reshape(graft_derived(scope, port, GRAFT_F32, GRAFT_SHAPE(pass->batch, count), fill),
                 GRAFT_SHAPE(pass->batch * count));
}

static GraftTensor *
encode_actions(const Pass *pass, GraftScope scope, GraftTensor *actions)
{
  gint64 half = pass->width / 2;
  GraftTensor *times = timesteps(pass, scope, "action_timesteps", graft_tokens(actions),
                                 graft_sequence_fill_action_timesteps);
  GraftTensor *waves = graft_op_sinusoid(times, pass->width);
  GraftTensor *x = graft_linear(graft_in(scope, "W1"), actions, pass->width);

  x = graft_op_concat(x, graft_op_channels(waves, half, half)); /* the sines come first here */
  x = graft_op_concat(x, graft_op_channels(waves, 0, half));
  x = graft_op_activate(graft_linear(graft_in(scope, "W2"), x, pass->width), GRAFT_SILU);
  return graft_linear(graft_in(scope, "W3"), x, pass->width);
}

/* [batch, chunks × each register, width]. Copies of the state serve as padding. */
static GraftTensor *
embed_registers(const Pass *pass, GraftScope scope, const GraftDenoiserInputs *in)
{
  gint64 chunks = pass->sequence.chunks, each = pass->sequence.each_register;
  GraftTensor *actions =
    encode_actions(pass, graft_in(scope, "action_encoder"), graft_denoiser_input(in, "actions"));
  GraftTensor *states = two_layers(pass, graft_in(scope, "state_encoder"),
                                   graft_denoiser_input(in, "states"), pass->width);

  actions = reshape(actions, GRAFT_SHAPE(pass->batch, chunks, pass->chunk_actions * pass->width));
  states = graft_op_repeat_heads(states, pass->width, (int) (each - pass->chunk_actions));
  return reshape(graft_op_concat(actions, states),
                 GRAFT_SHAPE(pass->batch, chunks * each, pass->width));
}

/* [batch, video, width]. Clean and noisy frames alike have the first frame beside them. */
static GraftTensor *
embed_video(const Pass *pass, GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftSequence *sequence = &pass->sequence;
  GraftTensor *clean_latents = graft_denoiser_input(in, "clean");
  GraftTensor *first_frame = graft_op_concat(graft_wan_first_frame_mask(scope, in),
                                             graft_denoiser_input(in, "opening_latents"));
  GraftTensor *x = graft_op_concat(in->latents, first_frame);

  if (clean_latents != NULL) {
    GraftShape clean = x->shape, both = x->shape;

    clean.dims[1] = sequence->clean;
    both.dims[1] += sequence->clean;
    x = graft_op_join(graft_op_tokens(graft_op_concat(clean_latents, first_frame), 0, clean), x);
    x = reshape(x, both);
  }
  return reshape(graft_wan_embed_video(scope, x),
                 GRAFT_SHAPE(pass->batch, sequence->video, pass->width));
}

static GraftWanTime
embed_time(const Pass *pass, GraftScope scope)
{
  gint64 segments = pass->sequence.length / pass->sequence.segment;
  GraftWanTime time = graft_wan_embed_time(
    scope, timesteps(pass, scope, "timesteps", segments, graft_sequence_fill_timesteps));

  return (GraftWanTime){reshape(time.embedding, GRAFT_SHAPE(pass->batch, segments, pass->width)),
                        reshape(time.vectors, GRAFT_SHAPE(pass->batch, segments, 6 * pass->width))};
}

/* RoPE has three axes for the video, and one for a register. */
static GraftTensor *
find_angles(const Pass *pass, GraftScope scope)
{
  const GraftSequence *sequence = &pass->sequence;
  const GraftWanTransformer *wan = scope.network;
  GraftRotary along_time = {{wan->head_size}, wan->rotary.base};
  GraftTensor *angles = graft_derived_angles(scope, "places", pass->batch, sequence->video,
                                             wan->rotary, graft_sequence_fill_positions);

  if (sequence->chunks == 0)
    return angles;
  return graft_op_join(angles, graft_derived_angles(scope, "steps", pass->batch,
                                                    sequence->length - sequence->video, along_time,
                                                    graft_sequence_fill_steps));
}

static GraftTensor *
extend_with_kv_cache(const GraftWanPass *pass, GraftScope scope, GraftTensor *x)
{
  const GraftSequence *sequence = &((const Pass *) pass)->sequence;
  return graft_kv_cache(scope, sequence->shape, x, sequence->frame_tokens);
}

static GraftTensor *
decode_video(const Pass *pass, GraftScope scope, GraftTensor *x, GraftShape latents)
{
  const GraftSequence *sequence = &pass->sequence;
  gint64 first = (gint64) sequence->clean * sequence->frame_tokens, count = sequence->video - first;
  GraftTensor *vectors =
    graft_op_tokens(graft_wan_head_vectors(scope, pass->parent.time), first / sequence->segment,
                    GRAFT_SHAPE(pass->batch, count / sequence->segment, 2 * pass->width));
  GraftAdaLn last = {.shift = graft_op_channels(vectors, 0, pass->width)};

  last.scale = graft_op_channels(vectors, pass->width, pass->width);
  x = graft_op_tokens(
    x, first, GRAFT_SHAPE(pass->batch, count / sequence->columns, sequence->columns, pass->width));
  x = graft_adaln(x, last, pass->network->parent.epsilon);
  x = graft_linear(graft_in(scope, "proj_out"), x, 4 * latents.dims[4]);
  return reshape(graft_op_unpatch(x, TRUE), latents);
}

static GraftTensor *
decode_actions(const Pass *pass, GraftScope scope, GraftTensor *x, GraftShape actions)
{
  const GraftSequence *sequence = &pass->sequence;

  x = graft_op_tokens(
    x, sequence->video,
    GRAFT_SHAPE(pass->batch, sequence->chunks, sequence->each_register * pass->width));
  x = graft_op_channels(x, 0, pass->chunk_actions * pass->width);
  x = reshape(x, graft_shape_with_channels(actions, pass->width));
  return two_layers(pass, graft_in(scope, "action_decoder"), x, actions.dims[2]);
}

GraftJointPrediction
graft_dreamzero_predict(GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftDreamZero *self = scope.network;
  Pass pass = {{.extend = extend_with_kv_cache},
               self,
               graft_sequence_of(self->model, in->shape),
               in->shape->batch,
               self->parent.width,
               self->model->video.chunk_actions};
  GraftTensor *x = embed_video(&pass, scope, in);
  GraftJointPrediction prediction = {0};

  if (pass.sequence.chunks > 0)
    x = graft_op_join(x, embed_registers(&pass, scope, in));
  pass.parent.time = embed_time(&pass, scope);
  pass.parent.context = graft_wan_embed_context(scope, in);
  pass.parent.angles = find_angles(&pass, scope);
  pass.parent.mask.ranges =
    graft_derived(scope, "ranges", GRAFT_I32,
                  GRAFT_SHAPE(pass.batch, pass.sequence.length, GRAFT_SEQUENCE_RANGES, 2),
                  graft_sequence_fill_ranges);
  pass.parent.mask.hidden = (float) (1 - graft_sequence_density(&pass.sequence));
  x = graft_wan_blocks(scope, x, &pass.parent);
  if (pass.sequence.chunks > 0) {
    prediction.latents = decode_video(&pass, scope, x, in->latents->shape);
    prediction.actions =
      decode_actions(&pass, scope, x, graft_denoiser_input(in, "actions")->shape);
  }
  return prediction;
}

/* A pass that acts uses every layer. */
static GraftTensor *
predict_video(GraftScope scope, const GraftDenoiserInputs *given)
{
  GraftBatchShape shape = *given->shape;
  GraftDenoiserInputs in = *given;

  shape.pass = GRAFT_ROLLOUT_ACT;
  in.shape = &shape;
  graft_add_action_inputs(((const GraftDreamZero *) scope.network)->model, &in);
  return graft_dreamzero_predict(scope, &in).latents;
}

const GraftNetworkClass graft_dreamzero_class = {
  sizeof(GraftDreamZero), .lora_keys = &graft_dreamzero_key_map, .configure = graft_wan_configure,
  .predict = predict_video};
