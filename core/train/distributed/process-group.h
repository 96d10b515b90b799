/* The ranks that train one run together, each with a replica of the model. Rank 0 leads: it alone
 * writes and reports. A NULL crew is a rank that is alone.
 *
 * Ranks meet at agreements, which are all alike. So a rank that fails, stops or is done need not
 * know where the others are: its vote meets whichever agreement they come to next. */
#pragma once

#include "options/options.h"

typedef struct GraftCrew GraftCrew;

struct GraftCrew {
  GraftSeat seat;
  int size;
  GCancellable *broken; /* once a rank of this process can no longer take part */
  GError *verdict;      /* of the agreement that failed, after which there are no more */

  /* Every rank calls these alike, with no way to fail since the last agreement but by breaking. */
  gboolean (*gather)(GraftCrew *self, const void *mine, void *all, gsize size, GError **error);
  gboolean (*sum)(GraftCrew *self, float *values, gsize count, GError **error);

  void (*abandon)(GraftCrew *self, const char *reason); /* optional: tells the others */
};

static inline gboolean
graft_crew_leads(const GraftCrew *crew)
{
  return crew == NULL || crew->seat.index == 0;
}

/* TRUE if all ranks go on. If one has left, @error is its failure, or else says “cancelled”. */
gboolean graft_crew_agree(GraftCrew *crew, GError **error);

/* A rank's last vote. @cause is NULL if it is simply done. */
void graft_crew_leave(GraftCrew *crew, const GError *cause);

/* For a failure after which the others may wait for this rank where no vote can reach them. */
void graft_crew_break(GraftCrew *crew, const GError *cause);
gboolean graft_crew_is_broken(const GraftCrew *crew);

/* Fills @all with each rank's @size bytes in turn. */
gboolean graft_crew_gather(GraftCrew *crew, const void *mine, void *all, gsize size,
                           GError **error);
