#include "graph/int8-rows.h"

#include "base/quantile.h"
#include "graph/blocks.h"

#define SMALL_COLUMN 4 /* its mean square is under the median's by this factor */
#define LARGEST_PENALTY 16
#define LARGEST_MEAN_PENALTY 0.25F /* which bounds what the other columns can lose */
#define MOST_CHANGES 12            /* in a span, which bounds the time */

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

float *
graft_int8_penalties(const float *rows, gint64 count, gint64 columns)
{
  g_autofree float *squares = g_new0(float, columns);
  float total = 0;

  for (const float *row = rows; row < rows + count * columns; row += columns) {
    float gain = graft_int8_gain(graft_largest_magnitude(row, columns));

    for (gint64 i = 0; gain > 0 && i < columns; i++)
      squares[i] += (gain * row[i]) * (gain * row[i]);
  }

  g_autofree float *sorted = g_memdup2(squares, columns * sizeof(float));
  float usual = graft_quantile(sorted, columns, 0.5);

  for (gint64 i = 0; i < columns; i++) {
    squares[i] = SMALL_COLUMN * squares[i] < usual ? MIN(usual / squares[i], LARGEST_PENALTY) : 0;
    total += squares[i];
  }
  for (gint64 i = 0; total > LARGEST_MEAN_PENALTY * (float) columns && i < columns; i++)
    squares[i] *= LARGEST_MEAN_PENALTY * (float) columns / total;
  return total > 0 ? g_steal_pointer(&squares) : NULL;
}

/* Rounds a few of one span's @codes the other way, always the one that does the most to lower
 *
 *   Σ errors² + Σ penalties · (rotated errors)² / span.
 *
 * Those were near halfway, so the other columns lose next to nothing. */
static void
protect_small_columns(float *codes, float *errors, const float *penalties, int span)
{
  float slopes[GRAFT_INT8_LONGEST_SPAN], curvature = 0;

  for (int i = 0; i < span; i++)
    curvature += penalties[i] / (float) span;
  for (int change = 0; curvature > 0 && change < MOST_CHANGES; change++) {
    int best = 0;

    memcpy(slopes, errors, span * sizeof(float));
    graft_int8_rotate(slopes, span);
    for (int i = 0; i < span; i++)
      slopes[i] *= penalties[i] / (float) span;
    graft_int8_rotate(slopes, span);
    for (int i = 0; i < span; i++)
      slopes[i] = copysignf(1, errors[i]) * (errors[i] + slopes[i]);
    for (int i = 1; i < span; i++)
      best = slopes[i] > slopes[best] ? i : best;

    float move = copysignf(1, errors[best]);
    if (2 * slopes[best] <= 1 + curvature || fabsf(codes[best] - move) > 127)
      return;
    codes[best] -= move;
    errors[best] -= move;
  }
}

void
graft_int8_encode_row(float *values, gint64 columns, const float *penalties, guint8 *row)
{
  gint64 depth = graft_int8_depth(columns);
  int span = graft_int8_span(columns);

  memset(values + columns, 0, (depth - columns) * sizeof(float));
  graft_int8_rotate(values, columns);

  g_autofree float *errors = penalties != NULL ? g_memdup2(values, columns * sizeof(float)) : NULL;
  float step = graft_int8_round(values, columns, span);

  if (errors != NULL && isnormal(step)) {
    for (gint64 i = 0; i < columns; i++)
      errors[i] = values[i] - errors[i] / (step * (float) span);
    for (gint64 i = 0; i < columns; i += span)
      protect_small_columns(values + i, errors + i, penalties + i, span);
  }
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
