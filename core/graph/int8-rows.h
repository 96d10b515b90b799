/* The arithmetic of graph/int8.h on the host. @values have room for the depth of so many
 * @columns. */
#pragma once

#include "graph/int8-rules.h"

#include <glib.h>

/* Infinite if any of the values is not finite. */
float graft_largest_magnitude(const float *values, gint64 count);

void graft_int8_rotate(float *values, gint64 columns);

/* Leaves the codes in @values, and returns the step. */
float graft_int8_round(float *values, gint64 columns, int divisor);

/* A column of small weights usually meets a channel of large inputs, which magnifies its rounding
 * errors. This finds them from @count of a weight's @rows, and gives [columns] factors by which
 * their squared errors count more; or NULL if there are none. */
float *graft_int8_penalties(const float *rows, gint64 count, gint64 columns);

/* Between the @values of a weight's row, which are spoilt, and that @row in GRAFT_INT8_ROWS.
 * Without @penalties, each code is the nearest. */
void graft_int8_encode_row(float *values, gint64 columns, const float *penalties, guint8 *row);
void graft_int8_decode_row(const guint8 *row, gint64 columns, float *values);
