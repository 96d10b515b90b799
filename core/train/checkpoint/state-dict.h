/* The bank's part of a checkpoint: the masters, the optimiser's state and the average. Tensors are
 * stored by layer, so the bank's layout is no part of the format. */
#pragma once

#include "runtime/pipeline.h"

typedef struct {
  char *name;
  const char *layer; /* that it belongs to, or the name again */
  GraftPlane plane;
  GraftShape shape;
  float *words;
} GraftStatePiece;

typedef struct {
  const GraftPipeline *pipeline;
  float *planes[GRAFT_N_PLANES]; /* NULL for those that are not saved */
  GArray *pieces;                /* in the file's order */
} GraftState;

/* All zeros. */
GraftState *graft_state_new(const GraftPipeline *pipeline);
void graft_state_free(GraftState *state);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftState, graft_state_free)

/* From the bank. */
gboolean graft_state_fetch(GraftState *state, GError **error);

/* From @file to the bank. An average that it lacks starts at the masters. */
gboolean graft_state_load(GraftState *state, const GraftSafetensors *file, GError **error);
