/* Counter-based randomness. A value is a pure function of its stream and index, so there is no
 * state to save in a checkpoint, and none that validation or a cache could disturb. */
#pragma once

#include <glib.h>

/* These values shape every run: add at the end, and never reorder. */
typedef enum {
  GRAFT_RANDOM_ADAPTER,
  GRAFT_RANDOM_HOLD_OUT,
  GRAFT_RANDOM_IMAGE_ORDER,
  GRAFT_RANDOM_BATCH_ORDER,
  GRAFT_RANDOM_VARIANT,
  GRAFT_RANDOM_CROP,
  GRAFT_RANDOM_CAPTION_DROPOUT,
  GRAFT_RANDOM_POSTERIOR,
  GRAFT_RANDOM_TIMESTEP,
  GRAFT_RANDOM_NOISE,
  GRAFT_RANDOM_VALIDATION_NOISE,
  GRAFT_RANDOM_SAMPLE_NOISE,
  GRAFT_RANDOM_EXAMPLE,
  GRAFT_RANDOM_OP_CHECK,
  GRAFT_RANDOM_TAG_ORDER,
  GRAFT_RANDOM_NOISE_OFFSET,
  GRAFT_RANDOM_CLASS,
} GraftPurpose;

typedef struct {
  guint64 key;
} GraftRandom;

/* @when is a step or an epoch, and @which a sample or a layer. */
GraftRandom graft_random(guint64 seed, GraftPurpose purpose, guint64 when, guint64 which);

double graft_random_uniform(GraftRandom rng, guint64 index); /* in [0, 1) */
guint graft_random_below(GraftRandom rng, guint64 index, guint limit);
void graft_random_normals(GraftRandom rng, float *values, gsize count);
void graft_random_shuffle(GraftRandom rng, guint *items, guint count);
