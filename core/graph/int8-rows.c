#include "graph/int8-rows.h"

#include "graph/blocks.h"

/* Magnitudes are in the order of their bits, with NaN last. */
float
graft_largest_magnitude(const float *values, gint64 count)
{
  gint32 largest = 0, infinity = 0x7f800000;

  for (gint64 i = 0; i < count; i++) {
    gint32 bits;

    memcpy(&bits, &values[i], sizeof bits);
    largest = MAX(largest, bits & G_MAXINT32);
  }
  return graft_float_from_bits(MIN(largest, infinity));
}

/* @apart is a constant wherever this is inlined, which lets the compiler vectorise it. */
G_ALWAYS_INLINE static inline void
rotate_fours(float *values, gint64 count, int apart)
{
  for (float *four = values; four < values + count; four += 4L * apart)
    for (int i = 0; i < apart; i++)
      graft_int8_rotate_four(&four[i], &four[i + apart], &four[i + 2 * apart],
                             &four[i + 3 * apart]);
}

void
graft_int8_rotate(float *values, gint64 columns)
{
  int span = graft_int8_span(columns);

  rotate_fours(values, columns, 1);
  if (span > 4)
    rotate_fours(values, columns, 4);
  if (span > 16)
    rotate_fours(values, columns, 16);
  if (span > 64)
    rotate_fours(values, columns, 64);
}

float
graft_int8_round(float *values, gint64 columns, int divisor)
{
  gint64 depth = graft_int8_depth(columns);
  float largest = graft_largest_magnitude(values, depth), gain = graft_int8_gain(largest);

  for (gint64 i = 0; i < depth; i++)
    values[i] *= gain;
  for (gint64 i = 0; i < depth; i++) /* as rintf() does, but in vectors: the sum's last bit is 1 */
    values[i] = values[i] + 0x1.8p23F - 0x1.8p23F;
  return graft_int8_step(largest, divisor);
}

void
graft_int8_encode_row(float *values, gint64 columns, guint8 *row)
{
  gint64 depth = graft_int8_depth(columns);

  memset(values + columns, 0, (depth - columns) * sizeof(float));
  graft_int8_rotate(values, columns);

  float step = graft_int8_round(values, columns, graft_int8_span(columns));
  memset(row, 0, graft_int8_pitch(columns));
  if (!isfinite(step)) /* and so the codes are not numbers */
    memset(values, 0, depth * sizeof(float));
  for (gint64 i = 0; i < depth; i++)
    row[i] = (guint8) (int) values[i];
  memcpy(row + depth, &step, sizeof step);
}

void
graft_int8_decode_row(const guint8 *row, gint64 columns, float *values)
{
  gint64 depth = graft_int8_depth(columns);
  float step;

  memcpy(&step, row + depth, sizeof step);
  for (gint64 i = 0; i < depth; i++)
    values[i] = (gint8) row[i];
  graft_int8_rotate(values, columns);
  for (gint64 i = 0; i < depth; i++)
    values[i] *= step;
}
