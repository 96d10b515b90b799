/* An adapter with all that a robot needs besides, as the model's makers lay that out. */
#pragma once

#include "train/setup.h"

/* Writes the folder “policy” of the run, as it is after @step. */
gboolean graft_policy_export(const GraftSetup *setup, int step, GError **error);
