#include "graph/tensor.h"

#include <math.h>

gsize
graft_type_size(GraftDataType type)
{
  if (graft_type_is_fp8(type))
    return 1;
  return type == GRAFT_F16 || type == GRAFT_BF16 ? 2 : 4;
}

const char *
graft_type_name(GraftDataType type)
{
  static const char *const names[] = {"fp32", "fp16", "bf16", "int32", "fp8 e4m3", "fp8 e5m2"};
  return names[type];
}

static guint32
bits_of_float(float value)
{
  guint32 bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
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

/* e5m2 is the upper byte of an fp16. e4m3 has a bias of 7, no infinity, and NaN at all ones. */
static float
widen_fp8(GraftDataType type, guint8 bits)
{
  if (type == GRAFT_E5M2)
    return widen_half(bits << 8);
  if ((bits & 0x7fU) == 0x7fU)
    return NAN;
  return widen_half((bits & 0x80U) << 8 | (bits & 0x7fU) << 7) * 0x1p8F;
}

void
graft_type_widen(GraftDataType type, const void *stored, float *values, gint64 count)
{
  if (type == GRAFT_F32) {
    memcpy(values, stored, count * sizeof(float));
    return;
  }
  if (graft_type_is_fp8(type)) {
    for (gint64 i = 0; i < count; i++)
      values[i] = widen_fp8(type, ((const guint8 *) stored)[i]);
    return;
  }
  for (gint64 i = 0; i < count; i++) {
    guint16 bits;

    memcpy(&bits, (const char *) stored + i * sizeof bits, sizeof bits);
    values[i] = type == GRAFT_F16 ? widen_half(bits) : float_from_bits((guint32) bits << 16);
  }
}

static guint32
shift_to_nearest_even(guint32 bits, int shift)
{
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static guint16
narrow_half(float value)
{
  float magnitude = fabsf(value);
  guint32 sign = bits_of_float(value) >> 16 & 0x8000U;

  if (magnitude >= 65520)
    return sign | 0x7c00U;
  if (magnitude < 0x1p-14F) /* subnormal */
    return sign | (guint32) rintf(magnitude * 0x1p24F);
  return sign | shift_to_nearest_even(bits_of_float(magnitude * 0x1p-112F), 13);
}

void
graft_type_narrow(GraftDataType type, const float *values, void *stored, gint64 count)
{
  if (type == GRAFT_F32) {
    memmove(stored, values, count * sizeof(float));
    return;
  }
  for (gint64 i = 0; i < count; i++) {
    guint16 bits = isnan(values[i])    ? 0x7fff
                   : type == GRAFT_F16 ? narrow_half(values[i])
                                       : shift_to_nearest_even(bits_of_float(values[i]), 16);

    memcpy((char *) stored + i * sizeof bits, &bits, sizeof bits);
  }
}

void
graft_type_round(GraftDataType type, float *values, gint64 count)
{
  guint16 some[256];

  for (gint64 first = 0; type != GRAFT_F32 && first < count; first += G_N_ELEMENTS(some)) {
    gint64 n = MIN((gint64) G_N_ELEMENTS(some), count - first);

    graft_type_narrow(type, values + first, some, n);
    graft_type_widen(type, some, values + first, n);
  }
}

void
graft_fp8_expand(const GraftTensor *weight, gint64 first, gint64 count, GraftDataType type,
                 void *to)
{
  const guint8 *from = (const guint8 *) weight->stored + first;
  float values[256];
  guint16 halves[256];

  for (int bits = 0; bits < 256; bits++)
    values[bits] = widen_fp8(weight->type, bits) * weight->scale;
  if (type == GRAFT_F32) {
    for (gint64 i = 0; i < count; i++)
      ((float *) to)[i] = values[from[i]];
    return;
  }
  graft_type_narrow(type, values, halves, 256);
  for (gint64 i = 0; i < count; i++)
    ((guint16 *) to)[i] = halves[from[i]];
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
