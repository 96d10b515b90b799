/* The folders that a draft names, each with what a scan found there. Scanning decodes every
 * picture, so a shelf is kept for as long as its folders stay the same, whatever else changes. */
#pragma once

#include "dataset/robot/lerobot.h"
#include "train/data/training-data.h"

/* References to it are counted, and it never changes, so threads may share it. */
typedef struct GraftShelf {
  const char *key; /* of the option that names it */
  char *images, *sources, *masks;
  gboolean ignores_masks, is_flat;
  GPtrArray *others;
  GraftClipForm form;
  GraftRobotChoice choice; /* whose texts are interned */
  GStrv more_sources;
  char *captions;
  const char *encoding;      /* interned */
  struct GraftShelf *lender; /* which owns what was found, unless this does */
  GraftDataset *dataset;     /* NULL until it is scanned, and if that failed */
  char *problem;             /* why it cannot be trained on, or NULL */

  /* Of a robot's dataset, or NULL: what there is to choose from, and a frame of each camera. */
  GraftLerobot *source;
  GraftImage *views[GRAFT_MAX_CAMERAS];
} GraftShelf;

static inline gboolean
graft_shelf_is_for_class(const GraftShelf *shelf)
{
  return g_str_equal(shelf->key, "class-images");
}

GraftFolders graft_shelf_folders(const GraftShelf *shelf);

/* The GraftShelf of each folder in @options, not yet scanned. */
GPtrArray *graft_shelves_list(const GraftOptions *options, GraftClipForm form);
gboolean graft_shelves_equal(const GPtrArray *a, const GPtrArray *b);

/* @wanted, scanned. What @known has is taken from there. Progress counts over all of them. */
GPtrArray *graft_shelves_scan(const GPtrArray *wanted, const GPtrArray *known, int *done,
                              GCancellable *cancellable);

/* What graft_gathering_scan() would give for the form in @gathering, borrowing the datasets of
 * @shelves. FALSE if they lack one, or one has a problem. Clear @gathering either way. */
gboolean graft_shelves_gather(const GPtrArray *shelves, const GraftOptions *options,
                              GraftGathering *gathering);
