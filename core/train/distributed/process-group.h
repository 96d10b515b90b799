/* The ranks that train one run together, each with a replica of the model. Rank 0 is the main
 * process: it alone writes and reports. A NULL process group is a rank that is alone.
 *
 * Ranks synchronise at agreements: barriers at which each votes to go on, stop or fail. So a rank
 * that fails, stops or is done need not know where the others are: its vote meets whichever
 * agreement they come to next. */
#pragma once

#include "options/options.h"

typedef struct GraftProcessGroup GraftProcessGroup;

struct GraftProcessGroup {
  GraftProcessRank process_rank;
  int size;
  GCancellable *broken; /* once a rank of this process can no longer take part */
  GError *failure;      /* of the agreement that failed, after which there are no more */

  /* Every rank calls these alike, with no way to fail since the last agreement but by breaking. */
  gboolean (*gather)(GraftProcessGroup *self, const void *mine, void *all, gsize size,
                     GError **error);
  gboolean (*sum)(GraftProcessGroup *self, float *values, gsize count, GError **error);

  void (*abandon)(GraftProcessGroup *self, const char *reason); /* optional: tells the others */
};

static inline gboolean
graft_is_main_process(const GraftProcessGroup *group)
{
  return group == NULL || group->process_rank.index == 0;
}

/* TRUE if all ranks go on. If one has left, @error is its failure, or else says “cancelled”. */
gboolean graft_process_group_agree(GraftProcessGroup *group, GError **error);

/* A rank's last vote. @cause is NULL if it is simply done. */
void graft_process_group_leave(GraftProcessGroup *group, const GError *cause);

/* For a failure after which the others may wait for this rank where no vote can reach them. It
 * moves @cause to @error, and is FALSE. */
gboolean graft_process_group_break(GraftProcessGroup *group, GError *cause, GError **error);
gboolean graft_process_group_is_broken(const GraftProcessGroup *group);

/* Fills @all with each rank's @size bytes in turn. */
gboolean graft_process_group_gather(GraftProcessGroup *group, const void *mine, void *all,
                                    gsize size, GError **error);
