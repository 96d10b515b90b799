#include "models/dreamzero/sequence.h"

GraftSequence
graft_sequence_of(const GraftModel *model, const GraftBatchShape *shape)
{
  int frames = graft_latent_frames(model, shape->size), used = model->video.chunk_actions + 1;
  GraftSequence self = {model, shape, .rows = shape->size.height / model->latents.multiple,
                        .columns = shape->size.width / model->latents.multiple,
                        .chunks = graft_count_chunks(model, shape)};

  self.noisy = shape->pass == GRAFT_ROLLOUT_OBSERVE ? 0 : frames;
  self.clean =
    shape->pass == GRAFT_ROLLOUT_NONE ? frames - graft_chunk_length(model) : frames - self.noisy;
  self.frame_tokens = self.rows * self.columns;
  self.video = (self.clean + self.noisy) * self.frame_tokens;

  /* Long segments are few, and short ones need little padding. */
  self.segment = 2 * used;
  while (self.frame_tokens % self.segment != 0)
    self.segment--;
  self.each_register = (int) graft_round_up(used, self.segment);
  self.length = self.video + self.chunks * self.each_register;
  return self;
}

/* What one token is. */
typedef struct {
  enum { CLEAN, NOISY, ACTION, STATE } kind; /* padding passes for more states that none sees */
  int frame;                                 /* of the window, if it is video */
  int chunk;                                 /* from 1; 0 for the first frame */
  int index;                                 /* within its frame or register */
} Token;

static Token
token_at(const GraftSequence *self, int at)
{
  if (at < self->video) {
    gboolean is_clean = at < self->clean * self->frame_tokens;
    int number = self->shape->past + at / self->frame_tokens - (is_clean ? 0 : self->clean);

    return (Token){is_clean ? CLEAN : NOISY, number, graft_chunk_at(self->model, number),
                   at % self->frame_tokens};
  }

  int index = (at - self->video) % self->each_register;
  int first_chunk = MAX(graft_chunk_at(self->model, self->shape->past), 1);
  return (Token){index < self->model->video.chunk_actions ? ACTION : STATE,
                 .chunk = first_chunk + (at - self->video) / self->each_register, .index = index};
}

void
graft_sequence_fill_timesteps(const GraftConditions *conditions, int sample, void *values,
                              gint64 count)
{
  GraftSequence self = graft_sequence_of(conditions->model, &conditions->shape);

  for (int i = 0; i < count; i++) {
    Token token = token_at(&self, i * self.segment);

    ((float *) values)[i] =
      token.kind == CLEAN ? 0 : conditions->info[sample].chunk_timesteps[token.chunk];
  }
}

void
graft_sequence_fill_action_timesteps(const GraftConditions *conditions, int sample, void *values,
                                     gint64 count)
{
  GraftSequence self = graft_sequence_of(conditions->model, &conditions->shape);

  for (int i = 0; i < count; i++) {
    int at = self.video + i / self.model->video.chunk_actions * self.each_register;
    Token token = token_at(&self, at);

    ((float *) values)[i] = conditions->info[sample].chunk_timesteps[token.chunk];
  }
}

void
graft_sequence_fill_positions(const GraftConditions *conditions, int sample, void *values,
                              gint64 count)
{
  GraftSequence self = graft_sequence_of(conditions->model, &conditions->shape);
  float *position = values;

  for (int at = 0; at < self.video; at++) {
    Token token = token_at(&self, at);
    int row = token.index / self.columns, column = token.index % self.columns;

    *position++ = (float) token.frame;
    *position++ = (float) row;
    *position++ = (float) column;
  }
}

/* Actions and states are each counted through the window. */
void
graft_sequence_fill_steps(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  GraftSequence self = graft_sequence_of(conditions->model, &conditions->shape);

  for (int i = 0; i < count; i++) {
    Token token = token_at(&self, self.video + i);
    int before = token.chunk - 1;

    ((float *) values)[i] =
      (float) (token.kind == ACTION ? before * self.model->video.chunk_actions + token.index
                                    : before);
  }
}

typedef struct {
  struct {
    gint32 first, end;
  } of[GRAFT_SEQUENCE_RANGES];
} Ranges;

/* A pass of a rollout sees the past and all of itself. That goes for its state too, which in
 * training sees only itself, as in DreamZero's own code. */
static Ranges
ranges_at(const GraftSequence *self, int at)
{
  Token token = token_at(self, at);
  int used = self->model->video.chunk_actions + 1,
      length = graft_chunk_length(self->model) * self->frame_tokens;
  int end = self->frame_tokens + token.chunk * length, first = token.chunk > 0 ? end - length : 0;
  int noisy = self->clean * self->frame_tokens;
  int own_register = self->video + (token.chunk - 1) * self->each_register;

  if (self->shape->pass != GRAFT_ROLLOUT_NONE)
    return (Ranges){
      {{0, self->shape->past * self->frame_tokens + self->video + self->chunks * used}}};
  if (token.kind == STATE)
    return (Ranges){{{at, at + 1}}};
  if (token.kind == CLEAN)
    return (Ranges){{{0, end}}};
  if (token.chunk == 0)
    return (Ranges){{{noisy, noisy + end}}};
  return (Ranges){{{0, first}, {noisy + first, noisy + end}, {own_register, own_register + used}}};
}

void
graft_sequence_fill_ranges(const GraftConditions *conditions, int sample, void *values,
                           gint64 count)
{
  GraftSequence self = graft_sequence_of(conditions->model, &conditions->shape);

  for (int at = 0; at < self.length; at++)
    ((Ranges *) values)[at] = ranges_at(&self, at);
}

double
graft_sequence_density(const GraftSequence *self)
{
  double pairs = 0;

  for (int at = 0; at < self->length; at++) {
    Ranges ranges = ranges_at(self, at);

    for (int i = 0; i < GRAFT_SEQUENCE_RANGES; i++)
      pairs += ranges.of[i].end - ranges.of[i].first;
  }
  return pairs / self->length / (self->shape->past * self->frame_tokens + self->length);
}
