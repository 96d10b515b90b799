/* Each picture's loss, corrected for timestep. The loss of a sample is taken to be the product of a
 * factor for its timestep and one for its picture, and both are fitted to all samples so far. Its
 * memory does not grow with the steps. */
#pragma once

#include <glib.h>

typedef struct GraftRanking GraftRanking;

typedef struct {
  guint seen;
  double relative_loss; /* to the median picture's; NaN if it was never seen */
  gboolean stands_out;  /* above the others by more than their spread, and than chance */
} GraftRank;

GraftRanking *graft_ranking_new(void);
void graft_ranking_free(GraftRanking *ranking);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftRanking, graft_ranking_free)

/* A loss that is not above 0 and finite is passed over. */
void graft_ranking_add(GraftRanking *ranking, guint64 picture, double timestep, double loss);

/* Ranks are those of the last fit. */
void graft_ranking_fit(GraftRanking *ranking);
GraftRank graft_ranking_get(const GraftRanking *ranking, guint64 picture);
