/* What a DoRA's magnitudes mean depends on the norms of its layer's rows or columns. These
 * functions measure them on the CPU, in the weights as they are stored, for the adapters that
 * the device does not measure as it runs. They change no value of a model that is only planned. */
#pragma once

#include "nn/lora.h"

/* A file has the norm that each input's column is brought to, and Graft works with the gain that
 * does so. The first changes the @lora's own values, and the second a copy of them. */
void graft_lora_norms_to_gains(GraftLora *lora);
void graft_lora_gains_to_norms(const GraftLora *lora, float *values);

/* Restates the magnitudes of a frozen @lora for @norm, for the same change of the weights. */
void graft_lora_set_dora_norm(GraftLora *lora, GraftDoraNorm norm);

/* Fills @change with all that a frozen @adapter of any type adds to @row of @layer, which is its
 * own
 * @adapter_row. Only a DoRA reads the layer's weight. */
void graft_adapter_expand_row(const GraftAdapter *adapter, const float *values,
                              const GraftLayer *layer, gint64 row, gint64 adapter_row,
                              float *change);
