#pragma once

#include "train/setup/setup.h"

/* Saves the master weights or their EMA as they are after @step, and what was carried over from
 * --init-lora. The metadata has no date and no local path, so equal recipes give equal files. */
gboolean graft_checkpoint_save_lora(const GraftSetup *setup, int step, const char *path,
                                    GError **error);

/* Fails, for the file at @path, unless all @values of @lora are finite. */
gboolean graft_checkpoint_check_finite(const GraftLora *lora, const float *values, const char *path,
                                       GError **error);

/* The run's own LoRA, which alone has --save-precision. If that cannot hold its values, it is saved
 * in fp32 with a notice. */
gboolean graft_checkpoint_save_result(const GraftSetup *setup, int step, const char *path,
                                      const GraftProgress *progress, GError **error);
