/* Tries a draft's options as a run would, and notes each problem under the option that it is about.
 * It reads files, so it is for a background thread. */
#pragma once

#include "train/setup/setup.h"

typedef struct {
  const char *gpu;        /* NULL for the CPU, and if the device cannot be used */
  guint64 memory, budget; /* of the card: all, and what a run may take */
  gboolean lacks_cublas;
} GraftDeviceFacts;

/* What a run does with the images. It is empty until they have been counted. */
typedef struct {
  GHashTable *held_out; /* a set of paths */
  guint regularisation;
  double least_share, most_share; /* of an epoch, among the images that are trained on */
} GraftUsage;

typedef struct {
  GraftOptions *options;
  GPtrArray *scans; /* NULL while the dataset model is scanning */
  GraftModel *model;
  const GraftVariant *variants; /* that a single file could be, even if it is refused; or NULL */
  char *variant_reason;
  GraftOptions *resolved;
  GStrv warnings;
  GraftForecast forecast;
  gboolean counted;
  GraftUsage usage;
  GraftDeviceFacts device;
  gboolean imagined;    /* the card is only a budget */
  GHashTable *problems; /* key → message */
} GraftCheck;

/* As a GraftBackground has them: @data is a GraftCheck with its options, shelves and problems. */
void graft_check_run(gpointer data, GCancellable *cancellable);
void graft_check_free(gpointer data);
