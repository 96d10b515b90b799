/* Runs one LoRA on the plans of another, so that changing it costs only an upload. */
#pragma once

#include "nn/lora.h"

/* Values with which @host's adapters change the model as @guest's do at @strength. Without a
 * @guest they change nothing. It is NULL if there are no such values: if @guest has further layers
 * or a higher rank, or if a DoRA's norm or strength differs, which are part of its graph. */
float *graft_lora_transfer(const GraftLora *host, const GraftLora *guest, double strength);

/* Whether its change is in proportion to its values, so that they can carry a strength. */
gboolean graft_lora_is_linear(const GraftLora *lora);
