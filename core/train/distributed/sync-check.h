/* Replicas exchange only gradients, so they must be alike from the start. Each of these begins with
 * an agreement. */
#pragma once

#include "train/checkpoint/checkpoint.h"
#include "train/distributed/process-group.h"

/* Refuses ranks whose devices, options, models or images differ. */
gboolean graft_sync_check_setups(GraftProcessGroup *group, const GraftSetup *setup, GError **error);

/* The same for the step that they start at, and the LoRA in their parameter buffers. */
gboolean graft_sync_check_adapters(GraftProcessGroup *group, const GraftSetup *setup, int step,
                                   GError **error);

/* Gives every rank the autotuning of rank 0, which is what the checkpoints keep. */
gboolean graft_sync_share_autotuning(GraftProcessGroup *group, const GraftDevice *device,
                                     GError **error);
