/* Counter-based randomness. A draw is a pure function of its stream and index, so there is no state
 * to save in a checkpoint, and none that validation or a cache could disturb. */
#pragma once

#include <glib.h>

/* These values shape every run: add at the end, and never reorder. */
typedef enum {
  GRAFT_DRAW_ADAPTER,
  GRAFT_DRAW_HOLD_OUT,
  GRAFT_DRAW_PICTURE_ORDER,
  GRAFT_DRAW_BATCH_ORDER,
  GRAFT_DRAW_VARIANT,
  GRAFT_DRAW_CROP,
  GRAFT_DRAW_CAPTION_DROPOUT,
  GRAFT_DRAW_POSTERIOR,
  GRAFT_DRAW_TIMESTEP,
  GRAFT_DRAW_NOISE,
  GRAFT_DRAW_VALIDATION_NOISE,
  GRAFT_DRAW_SAMPLE_NOISE,
  GRAFT_DRAW_EXAMPLE,
  GRAFT_DRAW_TRIAL,
  GRAFT_DRAW_TAG_ORDER,
  GRAFT_DRAW_NOISE_OFFSET,
  GRAFT_DRAW_CLASS,
} GraftPurpose;

typedef struct {
  guint64 key;
} GraftRandom;

/* @when is a step or an epoch, and @which a sample or a layer. */
GraftRandom graft_random(guint64 seed, GraftPurpose purpose, guint64 when, guint64 which);

double graft_random_uniform(GraftRandom stream, guint64 index); /* in [0, 1) */
guint graft_random_below(GraftRandom stream, guint64 index, guint limit);
void graft_random_normals(GraftRandom stream, float *values, gsize count);
void graft_random_shuffle(GraftRandom stream, guint *items, guint count);
