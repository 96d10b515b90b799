/* Generates the regularisation (class) images that a run lacks, with the model as it was before any
 * training. They depend on no option of validation, and are kept in the run folder. */
#pragma once

#include "train/setup/setup.h"

guint graft_class_images_count_missing(const GraftSetup *setup);

/* Both do nothing unless there are images to generate. */
gboolean graft_class_images_plan(GraftSetup *setup, GError **error);
gboolean graft_class_images_generate(GraftSetup *setup, const GraftProgress *progress,
                                     GError **error);
