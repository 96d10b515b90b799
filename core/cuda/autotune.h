/* Where an operation has several paths, a GPU is timed on each, at the operation's own shapes.
 *
 * Paths may round differently, and timings vary. So a choice is made once, and is then kept: in the
 * cache for later runs, and in a run's checkpoints. Choices are a JSON object, whose keys describe
 * operations and whose values name paths. */
#pragma once

#include "base/progress.h"
#include "cuda/cuda.h"

#include <jansson.h>

/* The path that @choices have for @node, or 0. */
GraftCudaPath graft_autotune_look_up(const json_t *choices, const GraftNode *node);

/* Those that @backend follows. They may change until one of its plans has run or been captured. */
json_t *graft_autotune_choices(const GraftBackend *backend);

/* Adds the choices that the autotuned ones of @graphs still lack. It needs memory for the operands
 * of one operation, so it comes before the engine takes its own. It reports progress only if there
 * is something to time. */
gboolean graft_autotune(GraftBackend *backend, const GPtrArray *graphs,
                        const GraftProgress *progress, GError **error);
