/* Times single operations on a GPU, outside any plan. Their inputs are random: zeros draw less
 * power, and so would run at a higher clock. */
#pragma once

#include "cuda/cuda.h"

typedef struct {
  GraftBackend *backend;
  GraftDeviceAddress memory;
  gsize size, filled; /* inputs lie at the start, and results at the end */
  GraftDataType type; /* of what fills it */
} GraftStopwatch;

void graft_stopwatch_clear(GraftStopwatch *self);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftStopwatch, graft_stopwatch_clear)

/* The seconds that @node takes on each of the @paths, by their index, and on the usual path if
 * there are none, in the place of the plain one. */
gboolean graft_stopwatch_time(GraftStopwatch *self, const GraftNode *node, guint paths,
                              double seconds[GRAFT_N_PATHS + 1], GError **error);
