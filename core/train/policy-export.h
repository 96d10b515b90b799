/* What a robot needs besides the adapter: the statistics that its states and actions were
 * normalised with, and the settings of the adapter, as the model's makers lay them out. */
#pragma once

#include "train/setup.h"

/* Of a run on episodes, in the form of experiment_cfg/metadata.json. */
json_t *graft_policy_statistics(const GraftSetup *setup);

/* Writes the folder “policy” of the run, as it is after @step. */
gboolean graft_policy_export(const GraftSetup *setup, int step, GError **error);
