/* The folders that a draft names, each with what a scan found there. Scanning decodes every
 * image, so a shelf is kept for as long as its folders stay the same, whatever else changes. */
#pragma once

#include "dataset/robot/lerobot.h"
#include "dataset/robot/robot.h"
#include "train/data/training-data.h"

/* References to it are counted, and it never changes, so threads may share it. */
typedef struct GraftFolderScan {
  const char *key; /* of the option that names it */
  char *images, *sources, *masks;
  gboolean ignores_masks, is_flat;
  GPtrArray *others;
  GraftVideoSpec spec;
  GraftColumnChoice choice; /* whose texts are interned */
  GStrv more_sources;
  char *captions;
  const char *encoding;           /* interned */
  struct GraftFolderScan *lender; /* which owns what was found, unless this does */
  GraftDataset *dataset;          /* NULL until it is scanned, and if that failed */
  char *problem;                  /* why it cannot be trained on, or NULL */

  /* Of a robot's dataset, or NULL: what there is to choose from, and a frame of each camera. */
  GraftLerobot *source;
  GraftImage *views[GRAFT_MAX_CAMERAS];
} GraftFolderScan;

static inline gboolean
graft_folder_scan_is_for_class(const GraftFolderScan *scan)
{
  return g_str_equal(scan->key, "class-images");
}

GraftFolders graft_folder_scan_folders(const GraftFolderScan *scan);

/* The GraftFolderScan of each folder in @options, not yet scanned. */
GPtrArray *graft_scans_list(const GraftOptions *options, GraftVideoSpec spec);
gboolean graft_scans_equal(const GPtrArray *a, const GPtrArray *b);

/* @wanted, scanned. What @known has is taken from there. Progress counts over all of them. */
GPtrArray *graft_scans_scan(const GPtrArray *wanted, const GPtrArray *known, int *done,
                            GCancellable *cancellable);

/* What graft_training_data_scan() would give for the form in @training_data, borrowing the datasets
 * of
 * @scans. FALSE if they lack one, or one has a problem. Clear @training_data either way. */
gboolean graft_scans_gather(const GPtrArray *scans, const GraftOptions *options,
                            GraftTrainingData *training_data);
