/* The actions of a rollout, in NAME.actions.json beside its video. */
#pragma once

#include "base/error.h"

typedef struct {
  int steps, width;
  double rate;                 /* steps a second */
  GStrv names;                 /* one for each dimension */
  float *predicted, *recorded; /* [steps, width], in the robot's units */
} GraftRollout;

gboolean graft_rollout_write(const GraftRollout *rollout, const char *sample_path, GError **error);

/* NULL if that sample has none, or it is damaged. */
GraftRollout *graft_rollout_read(const char *sample_path);
void graft_rollout_free(GraftRollout *rollout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRollout, graft_rollout_free)

/* The mean squared difference in one @dimension, or with −1 in all. */
double graft_rollout_error(const GraftRollout *rollout, int dimension);
