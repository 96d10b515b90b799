#include "models/dreamzero/sequence.h"

GraftSequence
graft_sequence_of(const GraftModel *model, const GraftFrame *frame)
{
  int frames = graft_latent_frames(model, frame->size), used = model->clips.chunk_actions + 1;
  GraftSequence self = {.rows = frame->size.height / model->latents.multiple,
                        .columns = frame->size.width / model->latents.multiple,
                        .chunks = graft_count_chunks(model, frame)};

  self.noisy = frame->turn == GRAFT_TURN_OBSERVE ? 0 : frames;
  self.clean =
    frame->turn == GRAFT_TURN_NONE ? frames - graft_chunk_length(model) : frames - self.noisy;
  self.frame = self.rows * self.columns;
  self.video = (self.clean + self.noisy) * self.frame;

  /* Long segments are few, and short ones need little padding. */
  self.segment = 2 * used;
  while (self.frame % self.segment != 0)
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
token_at(const GraftModel *model, const GraftFrame *frame, const GraftSequence *self, int at)
{
  if (at < self->video) {
    gboolean is_clean = at < self->clean * self->frame;
    int number = frame->past + at / self->frame - (is_clean ? 0 : self->clean);

    return (Token){is_clean ? CLEAN : NOISY, number, graft_chunk_at(model, number),
                   at % self->frame};
  }

  int index = (at - self->video) % self->each_register;
  int first_chunk = MAX(graft_chunk_at(model, frame->past), 1);
  return (Token){index < model->clips.chunk_actions ? ACTION : STATE,
                 .chunk = first_chunk + (at - self->video) / self->each_register, .index = index};
}

void
graft_sequence_fill_given(const GraftModel *model, const GraftConditions *conditions, int sample,
                          void *values, gint64 count)
{
  const GraftFrame *frame = &conditions->frame;
  gint64 given = frame->past == 0 ? count / graft_latent_frames(model, frame->size) : 0;

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = i < given ? 1 : 0;
}

void
graft_sequence_fill_timesteps(const GraftModel *model, const GraftConditions *conditions,
                              int sample, void *values, gint64 count)
{
  GraftSequence self = graft_sequence_of(model, &conditions->frame);

  for (int i = 0; i < count; i++) {
    Token token = token_at(model, &conditions->frame, &self, i * self.segment);

    ((float *) values)[i] =
      token.kind == CLEAN ? 0 : conditions->facts[sample].chunk_timesteps[token.chunk];
  }
}

void
graft_sequence_fill_action_timesteps(const GraftModel *model, const GraftConditions *conditions,
                                     int sample, void *values, gint64 count)
{
  GraftSequence self = graft_sequence_of(model, &conditions->frame);

  for (int i = 0; i < count; i++) {
    int at = self.video + i / model->clips.chunk_actions * self.each_register;
    Token token = token_at(model, &conditions->frame, &self, at);

    ((float *) values)[i] = conditions->facts[sample].chunk_timesteps[token.chunk];
  }
}

void
graft_sequence_fill_places(const GraftModel *model, const GraftConditions *conditions, int sample,
                           void *values, gint64 count)
{
  GraftSequence self = graft_sequence_of(model, &conditions->frame);
  float *place = values;

  for (int at = 0; at < self.video; at++) {
    Token token = token_at(model, &conditions->frame, &self, at);
    int row = token.index / self.columns, column = token.index % self.columns;

    *place++ = (float) token.frame;
    *place++ = (float) row;
    *place++ = (float) column;
  }
}

/* Actions and states are each counted through the window. */
void
graft_sequence_fill_steps(const GraftModel *model, const GraftConditions *conditions, int sample,
                          void *values, gint64 count)
{
  GraftSequence self = graft_sequence_of(model, &conditions->frame);

  for (int i = 0; i < count; i++) {
    Token token = token_at(model, &conditions->frame, &self, self.video + i);
    int before = token.chunk - 1;

    ((float *) values)[i] =
      (float) (token.kind == ACTION ? before * model->clips.chunk_actions + token.index : before);
  }
}

typedef struct {
  struct {
    gint32 first, end;
  } of[GRAFT_SEQUENCE_RANGES];
} Ranges;

/* A turn sees the past and all of itself. That goes for its state too, which in training sees only
 * itself: so its makers have it. */
static Ranges
ranges_at(const GraftModel *model, const GraftFrame *frame, const GraftSequence *self, int at)
{
  Token token = token_at(model, frame, self, at);
  int used = model->clips.chunk_actions + 1, length = graft_chunk_length(model) * self->frame;
  int end = self->frame + token.chunk * length, first = token.chunk > 0 ? end - length : 0;
  int noisy = self->clean * self->frame;
  int own_register = self->video + (token.chunk - 1) * self->each_register;

  if (frame->turn != GRAFT_TURN_NONE)
    return (Ranges){{{0, frame->past * self->frame + self->video + self->chunks * used}}};
  if (token.kind == STATE)
    return (Ranges){{{at, at + 1}}};
  if (token.kind == CLEAN)
    return (Ranges){{{0, end}}};
  if (token.chunk == 0)
    return (Ranges){{{noisy, noisy + end}}};
  return (Ranges){{{0, first}, {noisy + first, noisy + end}, {own_register, own_register + used}}};
}

void
graft_sequence_fill_ranges(const GraftModel *model, const GraftConditions *conditions, int sample,
                           void *values, gint64 count)
{
  GraftSequence self = graft_sequence_of(model, &conditions->frame);

  for (int at = 0; at < self.length; at++)
    ((Ranges *) values)[at] = ranges_at(model, &conditions->frame, &self, at);
}

double
graft_sequence_density(const GraftModel *model, const GraftFrame *frame)
{
  GraftSequence self = graft_sequence_of(model, frame);
  double pairs = 0;

  for (int at = 0; at < self.length; at++) {
    Ranges ranges = ranges_at(model, frame, &self, at);

    for (int i = 0; i < GRAFT_SEQUENCE_RANGES; i++)
      pairs += ranges.of[i].end - ranges.of[i].first;
  }
  return pairs / self.length / (frame->past * self.frame + self.length);
}
