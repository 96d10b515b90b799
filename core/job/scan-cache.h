/* The folders that some options name, each with what a scan found there. Scanning decodes every
 * image, so a scan is kept for as long as its folders stay the same, whatever else changes. */
#pragma once

#include "job/modality.h"
#include "options/dataset-folders.h"
#include "train/data/training-data.h"

/* References to it are counted, and it never changes, so threads may share it. */
typedef struct GraftFolderScan {
  const char *key;      /* of the option that names it */
  GraftFolders folders; /* a deep copy, but for the texts that are interned */
  gboolean is_regularisation;
  struct GraftFolderScan *owner; /* of what was found, unless this is */
  GraftDataset *dataset;         /* NULL until it is scanned, and if that failed */
  gpointer preview;              /* as its modality loads it, or NULL */
  char *problem;                 /* why it cannot be trained on, or NULL */
  const char *problem_key;       /* of the option at fault */
} GraftFolderScan;

static inline gboolean
graft_folder_scan_is_for_class(const GraftFolderScan *scan)
{
  return g_str_equal(scan->key, "class-images");
}

/* The GraftFolderScan of each folder in @options, not yet scanned. */
GPtrArray *graft_scans_list(const GraftOptions *options, GraftVideoSpec spec);
gboolean graft_scans_equal(const GPtrArray *a, const GPtrArray *b);

/* @wanted, scanned. What @known has is taken from there, but if that @is_stale only for the files
 * that have not changed. Progress counts over all of them. */
GPtrArray *graft_scans_run(const GPtrArray *wanted, const GPtrArray *known, gboolean is_stale,
                           int *done, GCancellable *cancellable);

/* What graft_training_data_scan() would give for the spec in @data, borrowing the datasets of
 * @scans. FALSE if they lack one, or one has a problem. Clear @data either way. */
gboolean graft_scans_assemble(const GPtrArray *scans, const GraftOptions *options,
                              GraftTrainingData *data);
