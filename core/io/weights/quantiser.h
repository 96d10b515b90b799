/* Rounds values to the quantised types that Graft makes itself: e4m3, Q8_0 and NF4. */
#pragma once

#include "graph/int8-rows.h"
#include "graph/tensor.h"

#define GRAFT_QUANTISER_UNIT 64    /* values; a multiple of these types' blocks */
#define GRAFT_QUANTISER_LIMIT 1e6F /* the largest magnitude, which keeps Q8_0's steps in fp16 */

/* The scale of a whole tensor in e4m3, whose values are at most @largest. */
float graft_e4m3_scale(float largest);

/* @count is a multiple of the unit, and the values are within the limit. Only e4m3 has a @scale. */
void graft_quantise(GraftDataType type, float scale, const float *values, gint64 count, guint8 *to);
