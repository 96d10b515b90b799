/* pictures.json: what a run had trained on at its last checkpoint, and how each picture fared. */
#pragma once

#include "runs/image-losses.h"
#include "train/data/training-data.h"

char *graft_roster_path(const char *folder);

/* What the validation loss is measured with, and from which step on it has been. */
typedef struct {
  guint64 digest; /* 0 if unknown */
  int since;
} GraftYardstick;

gboolean graft_roster_write(const char *folder, int step, const GraftGathering *pictures,
                            GraftYardstick yardstick, const GraftRanking *ranking, GError **error);
GraftYardstick graft_roster_read_yardstick(const char *folder);

/* Adds a sentence for each way in which @pictures differ from the roster, if there is one. */
void graft_roster_compare(const char *folder, const GraftGathering *pictures, GPtrArray *notices);

typedef struct {
  char *path, *caption;
  GraftRank rank;
} GraftStanding;

/* A GraftStanding for each picture that was seen, the highest loss first. */
GPtrArray *graft_roster_read_standings(const char *folder);
