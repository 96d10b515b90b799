#include "graph/tensor.h"

#include "graph/blocks.h"
#include "graph/int8-rows.h"

#include <math.h>

static const struct {
  const char *name;
  int block, size;
} types[] = {
  [GRAFT_F32] = {"fp32", 1, 4},
  [GRAFT_F16] = {"fp16", 1, 2},
  [GRAFT_BF16] = {"bf16", 1, 2},
  [GRAFT_I32] = {"int32", 1, 4},
  [GRAFT_F64] = {"fp64", 1, 8},
  [GRAFT_E4M3] = {"fp8 e4m3", 1, 1},
  [GRAFT_E5M2] = {"fp8 e5m2", 1, 1},
  [GRAFT_NF4] = {"NF4", 64, 36},
  [GRAFT_SCALED_E4M3] = {"scaled fp8 e4m3", 32, 36},
  [GRAFT_SCALED_E5M2] = {"scaled fp8 e5m2", 32, 36},
  [GRAFT_NVFP4] = {"NVFP4", 64, 40},
  [GRAFT_CONVROT] = {"int8 ConvRot", 256, 276},
  [GRAFT_Q8_0] = {"Q8_0", 32, 34},
  [GRAFT_Q4_0] = {"Q4_0", 32, 18},
  [GRAFT_Q4_1] = {"Q4_1", 32, 20},
  [GRAFT_Q5_0] = {"Q5_0", 32, 22},
  [GRAFT_Q5_1] = {"Q5_1", 32, 24},
  [GRAFT_Q2_K] = {"Q2_K", 256, 84},
  [GRAFT_Q3_K] = {"Q3_K", 256, 110},
  [GRAFT_Q4_K] = {"Q4_K", 256, 144},
  [GRAFT_Q5_K] = {"Q5_K", 256, 176},
  [GRAFT_Q6_K] = {"Q6_K", 256, 210},
  [GRAFT_INT8_ROWS] = {"int8", 1, 1}, /* and each row's trailer */
};

gint64
graft_type_block(GraftDataType type)
{
  return types[type].block;
}

gsize
graft_type_size(GraftDataType type)
{
  return types[type].size;
}

gsize
graft_type_bytes(GraftDataType type, gint64 count)
{
  return count / graft_type_block(type) * graft_type_size(type);
}

gsize
graft_shape_bytes(GraftDataType type, GraftShape shape)
{
  gint64 count = graft_shape_elements(shape), columns = shape.dims[MAX(shape.rank, 1) - 1];

  return type == GRAFT_INT8_ROWS ? (gsize) (count / columns * graft_int8_pitch(columns))
                                 : graft_type_bytes(type, count);
}

const char *
graft_type_name(GraftDataType type)
{
  return types[type].name;
}

static guint32
bits_of_float(float value)
{
  guint32 bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

/* Of a value in 16 bits, at any alignment. */
static guint32
bits_at(const void *stored, gint64 index)
{
  guint16 bits;
  memcpy(&bits, (const char *) stored + index * sizeof bits, sizeof bits);
  return bits;
}

static void
widen_blocks(GraftDataType type, const guint8 *block, float *values, gint64 count)
{
  int length = types[type].block;

  for (gint64 first = 0; first < count; first += length, block += types[type].size)
    for (int i = 0; i < length; i += GRAFT_RUN)
      graft_decode_run(type, block, i, values + first + i);
}

void
graft_type_widen(GraftDataType type, const void *stored, float *values, gint64 count)
{
  if (type == GRAFT_F32) {
    memcpy(values, stored, count * sizeof(float));
    return;
  }
  if (type == GRAFT_F64) {
    for (gint64 i = 0; i < count; i++) {
      double value;

      memcpy(&value, (const char *) stored + i * sizeof value, sizeof value);
      values[i] = (float) value;
    }
    return;
  }
  if (types[type].block > 1) {
    widen_blocks(type, stored, values, count);
    return;
  }
  if (graft_type_is_fp8(type)) {
    for (gint64 i = 0; i < count; i++)
      values[i] = graft_widen_fp8(type, ((const guint8 *) stored)[i]);
    return;
  }
  if (type == GRAFT_F16) {
    for (gint64 i = 0; i < count; i++) { /* a branch on the sign would be mispredicted */
      guint32 half = bits_at(stored, i);

      values[i] = graft_float_from_bits(bits_of_float(graft_widen_half(half & 0x7fffU)) |
                                        (half & 0x8000U) << 16);
    }
    return;
  }
  for (gint64 i = 0; i < count; i++)
    values[i] = graft_float_from_bits(bits_at(stored, i) << 16);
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
graft_type_expand(GraftDataType type, float scale, const void *stored, gint64 first, gint64 count,
                  float *values)
{
  const guint8 *from = (const guint8 *) stored + graft_type_bytes(type, first);

  if (graft_type_is_fp8(type)) {
    float table[256];

    for (int bits = 0; bits < 256; bits++)
      table[bits] = graft_widen_fp8(type, bits) * scale;
    for (gint64 i = 0; i < count; i++)
      values[i] = table[from[i]];
    return;
  }
  graft_type_widen(type, from, values, count);
  for (gint64 i = 0; scale != 1 && i < count; i++)
    values[i] *= scale;
}

GraftTensor
graft_piece(const GraftTensor *weight, int index)
{
  GraftTensor piece = *weight;

  piece.shape.dims[0] /= weight->pieces;
  if (index > 0) {
    piece.stored = weight->more[index - 1].stored;
    piece.type = weight->more[index - 1].type;
    piece.scale = weight->more[index - 1].scale;
  }
  piece.pieces = 1;
  return piece;
}

static void
expand_int8_rows(const GraftTensor *weight, gint64 first, gint64 count, float *values)
{
  gint64 columns = graft_channels(weight);
  g_autofree float *row = g_new(float, graft_int8_depth(columns));

  for (gint64 at = first, some; at < first + count; at += some) {
    some = MIN(first + count - at, columns - at % columns);
    graft_int8_decode_row(
      (const guint8 *) weight->stored + at / columns * graft_int8_pitch(columns), columns, row);
    memcpy(values + at - first, row + at % columns, some * sizeof(float));
  }
}

void
graft_weight_expand(const GraftTensor *weight, gint64 first, gint64 count, float *values)
{
  gint64 each = graft_elements(weight) / weight->pieces;

  for (gint64 done = 0, some; done < count; done += some) {
    gint64 at = first + done;
    GraftTensor piece = graft_piece(weight, (int) (at / each));

    some = MIN(count - done, each - at % each);
    if (piece.type == GRAFT_INT8_ROWS)
      expand_int8_rows(&piece, at % each, some, values + done);
    else
      graft_type_expand(piece.type, piece.scale, piece.stored, at % each, some, values + done);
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
  return a.rank == b.rank && a.seam.tokens == b.seam.tokens &&
         memcmp(a.dims, b.dims, a.rank * sizeof a.dims[0]) == 0;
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
