#include "io/weights/quantiser.h"

#include "graph/blocks.h"

#include <float.h>
#include <math.h>

#define LARGEST_E4M3 448.0F

static gint32
magnitude_bits(float value)
{
  gint32 bits;

  memcpy(&bits, &value, sizeof bits);
  return bits & G_MAXINT32;
}

float
graft_e4m3_scale(float largest)
{
  return MAX(largest / LARGEST_E4M3, FLT_MIN);
}

/* To the nearest, and to even at a tie. */
static guint8
narrow_e4m3(float value)
{
  float magnitude = MIN(fabsf(value), LARGEST_E4M3);
  gint32 bits = magnitude_bits(magnitude) - ((127 - 7) << 23), sign = signbit(value) ? 0x80 : 0;

  if (magnitude < 0x1p-6F) /* subnormal: the sum's last bit is worth the smallest of them */
    return sign | (magnitude_bits(magnitude + 0x1p14F) & 15);
  return sign | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
}

static float
inverse(float value)
{
  return value >= FLT_MIN ? 1 / value : 0;
}

static void
make_q8_0(const float *values, guint8 *block)
{
  float step = graft_largest_magnitude(values, 32) / 127, steps_per_unit = inverse(step);

  graft_type_narrow(GRAFT_F16, &step, block, 1);
  for (int i = 0; i < 32; i++)
    block[2 + i] = (guint8) (int) roundf(values[i] * steps_per_unit);
}

static void
make_nf4(const float *values, guint8 *block)
{
  float largest = graft_largest_magnitude(values, 64), factor = inverse(largest);
  int codes[64] = {0};

  for (int level = 1; level < 16; level++) {
    float border = (graft_nf4_levels[level - 1] + graft_nf4_levels[level]) / 2;

    for (int i = 0; i < 64; i++)
      codes[i] += values[i] * factor > border;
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

  for (gint64 first = 0; first < count; first += block, to += size) {
    if (type == GRAFT_E4M3)
      *to = narrow_e4m3(values[first] / scale);
    else if (type == GRAFT_Q8_0)
      make_q8_0(values + first, to);
    else
      make_nf4(values + first, to);
  }
}
