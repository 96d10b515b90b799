/* A LoRA with all that a robot needs besides, as the model's makers lay that out. Every LoRA file
 * carries those settings in its metadata, so any checkpoint can become such a folder. */
#pragma once

#include "train/setup/setup.h"

void graft_policy_describe(const GraftSetup *setup, GraftTensorWriter *file);

/* Writes GRAFT_RUN_POLICY, as it is after @step. */
gboolean graft_policy_save(const GraftSetup *setup, int step, GError **error);

/* Makes @folder of the file @lora. Unless it @replaces, it refuses a folder that holds anything. */
gboolean graft_policy_export(const char *lora, const char *folder, gboolean replaces,
                             GError **error);
