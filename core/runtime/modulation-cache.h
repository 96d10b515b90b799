/* Some denoisers spend many of their weights on turning the timestep into vectors that modulate
 * each block. Unless those layers are trained, the vectors are made for a page of timesteps at a
 * time, so their weights are needed once in so many samples rather than in every step.
 *
 * That is done whatever the memory, and a timestep's row follows from its index, so rounding is
 * too. */
#pragma once

#include "runtime/batch.h"

/* The timestep at @index of a sequence, such as a run's samples. Past its end, any will do. */
typedef float GraftTimestepAt(gconstpointer data, gint64 index);

/* Gives @sample of @batch what follows from the timestep at @index, if the pipeline caches it. */
gboolean graft_modulation_cache_look_up(GraftPipeline *pipeline, GraftBatch *batch, int sample,
                                        gint64 index, GraftTimestepAt *at, gconstpointer data,
                                        GCancellable *cancellable, GError **error);
