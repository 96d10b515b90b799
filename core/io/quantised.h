/* How files say that their weights are quantised. Graft reads fp8, with at most one scale for each
 * tensor. */
#pragma once

#include "io/safetensors.h"

/* Refuses @tensor if it is the sign of any other quantisation. */
gboolean graft_quantised_check(const GraftStoredTensor *tensor, GError **error);

/* What the stored values of @tensor are to be multiplied by. */
gboolean graft_quantised_scale(const GraftStoredTensor *tensor, float *scale, GError **error);

/* Whether @tensor is no weight, but says something about how one is stored. */
gboolean graft_quantised_is_note(const GraftStoredTensor *tensor);
