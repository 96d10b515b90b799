/* Makes the setup of a run. That allocates no device memory and writes nothing but downloads, so
 * `plan` and `train` share it. */
#pragma once

#include "train/setup/setup.h"

GraftSetup *graft_setup_new(const GraftOptions *options, GraftLoadDepth depth,
                            const GraftProgress *progress, GError **error);

/* Plans @options for the same device and dataset, which is bucketed otherwise meanwhile. Only the
 * result's forecast is of use. NULL if the options make no sense. */
GraftSetup *graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options);
/* Quicker, since it plans the largest shape alone: the seconds of a step, or 0 if it cannot fit. */
double graft_setup_estimate_step(const GraftSetup *setup, const GraftOptions *options);
void graft_setup_free(GraftSetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSetup, graft_setup_free)

/* remedy.c: if the forecast does not fit, says what is short and what would help. */
gboolean graft_setup_check_fit(const GraftSetup *setup, GError **error);

/* Estimates. */
typedef struct {
  double without, with; /* seconds of a step; both are 0 unless it fits on a GPU either way */
  double gain;          /* in speed, with memory to spare; 0 without a GPU that has int8 matmul */
  gboolean is_recommended; /* follows from that gain alone, so no memory setting changes it */
} GraftInt8Times;

GraftInt8Times graft_setup_compare_int8(const GraftSetup *setup);

/* Adds a sentence for each setting that would be much faster. */
void graft_setup_propose(const GraftSetup *setup, GraftInt8Times int8, GPtrArray *warnings);

/* warnings.c: adds a sentence for each thing that is worth knowing of a run that can go ahead. */
void graft_setup_add_warnings(const GraftSetup *setup, GraftInt8Times int8, GPtrArray *warnings);
