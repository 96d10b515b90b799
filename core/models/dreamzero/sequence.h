/* The order of one pass's tokens, and what follows from it: their noise levels, their positions and
 * their attention mask.
 *
 *   clean frames | noisy frames | for each chunk a register: its actions, its state, and padding
 *
 * The last chunk has no clean copy, because nothing would see it. The padding makes every run of
 * tokens with one noise level a whole number of segments, which are what modulation takes. */
#pragma once

#include "models/policy.h"

typedef struct {
  const GraftModel *model;
  const GraftBatchShape *shape;
  int rows, columns; /* of a frame's tokens */
  int clean, noisy;  /* frames */
  int chunks;

  /* In tokens. */
  int frame_tokens, video, each_register, segment, length;
} GraftSequence;

GraftSequence graft_sequence_of(const GraftModel *model, const GraftBatchShape *shape);

/* For graft_derived(), with the shape of one sample. */
GraftFill graft_sequence_fill_timesteps;        /* [segments] */
GraftFill graft_sequence_fill_action_timesteps; /* [actions] */
GraftFill graft_sequence_fill_positions;        /* [video, 3]: frame, row, column */
GraftFill graft_sequence_fill_steps;            /* [tokens of the registers, 1] */
GraftFill graft_sequence_fill_ranges;           /* [length, GRAFT_SEQUENCE_RANGES, 2] */

#define GRAFT_SEQUENCE_RANGES 3

/* The share of all pairs of a query and a key that those ranges let through. */
double graft_sequence_density(const GraftSequence *self);
