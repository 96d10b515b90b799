/* Tries options as a run would, and notes each problem under the key of the option at fault. It
 * reads files and opens devices, so it is for a background thread. */
#pragma once

#include "cuda/cublas-library.h"
#include "train/setup/prepare.h"

typedef struct {
  const char *gpu;        /* NULL for the CPU, and if the device cannot be used */
  guint64 memory, budget; /* of VRAM: all, and what a run may take */
  gboolean lacks_cublas;
} GraftDeviceFacts;

/* What a run does with the images. It is empty until they have been counted. */
typedef struct {
  GHashTable *held_out; /* a set of paths */
  guint regularisation;
  double least_share, most_share; /* of an epoch, among the images that are trained on */
} GraftUsage;

/* The run at a resolution that the wizard offers. */
typedef struct {
  int side;                         /* 0 if there is nothing to offer */
  double step_seconds, run_seconds; /* 0 if it does not fit */
} GraftResolutionOffer;

typedef struct {
  GraftOptions *options;
  GPtrArray *scans; /* NULL while the folders are being scanned */
  GraftModel *model;
  const GraftFamily *family;    /* as far as it is known, even if the model is refused; or NULL */
  const GraftVariant *variants; /* that a single file could be, even if it is refused; or NULL */
  char *variant_reason;         /* for the one that it is taken for */
  GraftOptions *resolved;       /* NULL if they cannot be planned */
  char *warnings;               /* one on each line, or NULL */
  GraftForecast forecast;
  GraftInt8Times int8;
  GraftResolutionOffer quick, full;
  gboolean counted; /* the plan is for the real images, so epochs have become steps */
  GraftUsage usage;
  GraftDeviceFacts device;
  gboolean is_assumed;  /* there is no GPU, only a VRAM budget */
  GHashTable *problems; /* key → message */
} GraftCheck;

/* Give it its scans before it runs. @options may be NULL for the defaults. */
GraftCheck *graft_check_new(const GraftOptions *options);

/* For a GraftBackground, whose data is a GraftCheck. */
void graft_check_run(gpointer data, GCancellable *cancellable);
void graft_check_free(gpointer data);
