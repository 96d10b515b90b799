#include "io/weights/quantiser.h"

#include "graph/blocks.h"

#include <float.h>
#include <math.h>

#define LARGEST_E4M3 448.0F
#define LARGEST_E4M3_CODE 0x7e
#define LEAST_E4M3_EXPONENT (127 - 6) /* of a normal number, with the bias of fp32 */

static gint32
bits_of(float value)
{
  gint32 bits;

  memcpy(&bits, &value, sizeof bits);
  return bits;
}

float
graft_e4m3_scale(float largest)
{
  return MAX(largest / LARGEST_E4M3, FLT_MIN);
}

/* To the nearest, and to even at a tie, with no branch to keep a loop from being vectorised. The
 * sum rounds, because its last bit is worth one step of e4m3 at the value's exponent. */
static inline guint8
narrow_e4m3(float value)
{
  gint32 exponent = MAX(bits_of(value) >> 23 & 255, LEAST_E4M3_EXPONENT);
  gint32 large = (exponent + 20) << 23;
  gint32 steps = bits_of(fabsf(value) + graft_float_from_bits(large)) - large;
  gint32 code = 8 * (exponent - LEAST_E4M3_EXPONENT) + steps;

  return (bits_of(value) >> 24 & 0x80) | MIN(code, LARGEST_E4M3_CODE);
}

/* As roundf() does, but in vectors. With a whole half, the float just below it would round up. */
static inline int
round_away(float value)
{
  return (int) (value + copysignf(0x1.fffffep-2F, value));
}

static float
inverse(float value)
{
  return value >= FLT_MIN ? 1 / value : 0;
}

static void
make_q8_0(const float *values, guint8 *restrict block)
{
  float step = graft_largest_magnitude(values, 32) / 127, steps_per_unit = inverse(step);

  graft_type_narrow(GRAFT_F16, &step, block, 1);
  for (int i = 0; i < 32; i++)
    block[2 + i] = (guint8) round_away(values[i] * steps_per_unit);
}

static void
make_nf4(const float *values, guint8 *block)
{
  float largest = graft_largest_magnitude(values, 64), factor = inverse(largest);
  int codes[64];

  for (int i = 0; i < 64; i++) {
    int code = 0;

#pragma GCC unroll 15
    for (int level = 1; level < 16; level++)
      code += values[i] * factor > (graft_nf4_levels[level - 1] + graft_nf4_levels[level]) / 2;
    codes[i] = code;
  }
  memcpy(block, &largest, sizeof largest);
  for (gsize i = 0; i < 32; i++)
    block[sizeof largest + i] = codes[2 * i] << 4 | codes[2 * i + 1];
}

void
graft_quantise(GraftDataType type, float scale, const float *values, gint64 count, guint8 *to)
{
  gint64 block = graft_type_block(type);
  gsize size = graft_type_size(type);

  if (type == GRAFT_E4M3) {
    for (gint64 i = 0; i < count; i++)
      to[i] = narrow_e4m3(values[i] / scale);
    return;
  }
  for (gint64 first = 0; first < count; first += block, to += size)
    (type == GRAFT_Q8_0 ? make_q8_0 : make_nf4)(values + first, to);
}
