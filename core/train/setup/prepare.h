/* Makes the setup of a run. That allocates no device memory and writes nothing but downloads, so
 * `plan` and `train` share it. */
#pragma once

#include "train/setup/setup.h"

GraftSetup *graft_setup_new(const GraftOptions *options, GraftLoadDepth depth,
                            const GraftProgress *progress, GError **error);

/* Plans @options for the same device and dataset, which is bucketed otherwise meanwhile. Only the
 * result's forecast is of use. NULL if the options make no sense. */
GraftSetup *graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options);
void graft_setup_free(GraftSetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSetup, graft_setup_free)

/* remedy.c: if the forecast does not fit, says what is short and what would help. */
gboolean graft_setup_check_fit(const GraftSetup *setup, GError **error);

/* A setting that would be much faster, as a sentence; or NULL. */
char *graft_setup_propose(const GraftSetup *setup);

/* Estimates of a step, in seconds. Both are 0 unless a GPU can run it either way. */
typedef struct {
  double without, with;
  gboolean is_recommended;
} GraftInt8Times;

GraftInt8Times graft_setup_compare_int8(const GraftSetup *setup);

/* warnings.c: adds a sentence for each thing that is worth knowing of a run that can go ahead. */
void graft_setup_add_warnings(const GraftSetup *setup, GPtrArray *warnings);
