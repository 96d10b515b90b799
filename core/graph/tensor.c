#include "graph/tensor.h"

#include <math.h>

gsize
graft_type_size(GraftDataType type)
{
  return type == GRAFT_F16 || type == GRAFT_BF16 ? 2 : 4;
}

static float
float_from_bits(guint32 bits)
{
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float
widen_half(guint16 half)
{
  guint32 magnitude = (half & 0x7fffU) << 13;
  gboolean finite = (half & 0x7c00U) != 0x7c00U;

  /* The product moves the exponent from one bias to the other, and normalises subnormals. */
  float value =
    finite ? float_from_bits(magnitude) * 0x1p112F : float_from_bits(magnitude | 0x7f800000U);
  return half & 0x8000U ? -value : value;
}

void
graft_type_widen(GraftDataType type, const void *stored, float *values, gint64 count)
{
  if (type == GRAFT_F32) {
    memcpy(values, stored, count * sizeof(float));
    return;
  }
  for (gint64 i = 0; i < count; i++) {
    guint16 bits;

    memcpy(&bits, (const char *) stored + i * sizeof bits, sizeof bits);
    values[i] = type == GRAFT_F16 ? widen_half(bits) : float_from_bits((guint32) bits << 16);
  }
}

gint64
graft_shape_elements(GraftShape shape)
{
  gint64 count = 1;

  for (int i = 0; i < shape.rank; i++)
    count *= shape.dims[i];
  return count;
}

gboolean
graft_shape_equal(GraftShape a, GraftShape b)
{
  return a.rank == b.rank && memcmp(a.dims, b.dims, a.rank * sizeof a.dims[0]) == 0;
}

GraftShape
graft_shape_with_channels(GraftShape shape, gint64 channels)
{
  shape.dims[shape.rank - 1] = channels;
  return shape;
}

char *
graft_shape_describe(GraftShape shape)
{
  GString *text = g_string_new("[");

  for (int i = 0; i < shape.rank; i++)
    g_string_append_printf(text, "%s%" G_GINT64_FORMAT, i > 0 ? ", " : "", shape.dims[i]);
  return g_string_free(g_string_append_c(text, ']'), FALSE);
}
