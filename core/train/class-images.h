/* Draws the class pictures that a run lacks, with the model as it was before any training. They
 * depend on no option of validation, and are kept in the run folder. */
#pragma once

#include "train/setup/setup.h"

guint graft_prior_count_missing(const GraftSetup *setup);

/* Both do nothing unless there are pictures to draw. */
gboolean graft_prior_plan(GraftSetup *setup, GError **error);
gboolean graft_prior_draw(GraftSetup *setup, const GraftProgress *progress, GError **error);
