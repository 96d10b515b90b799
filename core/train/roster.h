/* pictures.json: what a run had trained on at its last checkpoint, and how each picture fared. */
#pragma once

#include "dataset/collection.h"
#include "train/ranking.h"

char *graft_roster_path(const char *folder);

gboolean graft_roster_write(const char *folder, int step, const GraftCollection *collection,
                            const GraftRanking *ranking, GError **error);

/* Adds a sentence for each way in which @collection differs from the roster, if there is one. */
void graft_roster_compare(const char *folder, const GraftCollection *collection,
                          GPtrArray *notices);

typedef struct {
  char *path, *caption;
  GraftRank rank;
} GraftStanding;

/* A GraftStanding for each picture that was seen, the highest loss first. */
GPtrArray *graft_roster_read_standings(const char *folder);
