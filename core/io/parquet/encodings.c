/* The ways in which a page's values are written. */
#include "graph/tensor.h"
#include "io/parquet/format.h"

#define MAX_BLOCK_VALUES (1 << 20)

/* The @index-th number of @bits, from the lowest bit of the first byte on. */
static guint64
packed_at(GraftCursor data, int bits, guint64 index)
{
  guint64 value = 0;

  for (int done = 0; done < bits;) {
    guint64 bit = index * bits + done;

    value |= (guint64) (data.at[bit / 8] >> bit % 8) << done;
    done += 8 - (int) (bit % 8);
  }
  return bits < 64 ? value & ((G_GUINT64_CONSTANT(1) << bits) - 1) : value;
}

gboolean
graft_parquet_unpack_runs(GraftCursor *data, int bits, guint32 *numbers, guint count)
{
  for (guint done = 0; done < count && !data->failed;) {
    guint64 header = graft_cursor_varint(data), length = MIN(header >> 1, G_MAXUINT32);
    guint taken = (guint) MIN(header & 1 ? 8 * length : length, count - done);

    if (header & 1) { /* some writers leave out the padding of the last run */
      GraftCursor run = graft_cursor_take(data, ((guint64) taken * bits + 7) / 8);

      for (guint i = 0; i < taken && !run.failed; i++)
        numbers[done + i] = (guint32) packed_at(run, bits, i);
    } else {
      guint32 number = (guint32) graft_cursor_fixed(data, (bits + 7) / 8);

      for (guint i = 0; i < taken; i++)
        numbers[done + i] = number;
    }
    done += taken;
  }
  return !data->failed;
}

/* Differences, in blocks with a least one each, whose parts have their own numbers of bits. */
static gboolean
unpack_deltas(GraftCursor *data, guint64 *numbers, guint count)
{
  guint64 block = graft_cursor_varint(data), parts = graft_cursor_varint(data);
  guint64 total = graft_cursor_varint(data), number = (guint64) graft_cursor_zigzag(data);
  guint64 each = parts > 0 && block <= MAX_BLOCK_VALUES ? block / parts : 0;

  if (total != count || each == 0 || each % 8 != 0)
    return graft_cursor_fail(data);
  numbers[0] = number;
  for (guint done = 1; done < count && !data->failed;) {
    guint64 least = (guint64) graft_cursor_zigzag(data);
    GraftCursor widths = graft_cursor_take(data, parts);

    for (; widths.at < widths.end && done < count; widths.at++) {
      GraftCursor part = graft_cursor_take(data, each * *widths.at / 8);

      if (*widths.at > 64 || part.failed)
        return graft_cursor_fail(data);
      for (guint64 i = 0; i < each && done < count; i++)
        numbers[done++] = number += least + packed_at(part, *widths.at, i);
    }
  }
  return !data->failed;
}

static int
size_of(const GraftParquetLeaf *leaf)
{
  if (leaf->is_half)
    return 2;
  return leaf->type == GRAFT_PARQUET_INT32 || leaf->type == GRAFT_PARQUET_FLOAT ? 4 : 8;
}

static void
append_number(const GraftParquetLeaf *leaf, guint64 bits, GraftColumn *values)
{
  guint32 narrow = (guint32) bits;
  double number = (double) bits;
  float single;

  if (leaf->is_half) {
    graft_type_widen(GRAFT_F16, &(guint16){(guint16) bits}, &single, 1);
    number = single;
  } else if (leaf->type == GRAFT_PARQUET_FLOAT) {
    memcpy(&single, &narrow, sizeof single);
    number = single;
  } else if (leaf->type == GRAFT_PARQUET_DOUBLE) {
    memcpy(&number, &bits, sizeof number);
  } else if (leaf->type == GRAFT_PARQUET_INT32) {
    number = leaf->is_unsigned ? (double) narrow : (double) (gint32) narrow;
  } else if (!leaf->is_unsigned) {
    number = (double) (gint64) bits;
  }
  g_array_append_val(values->numbers, number);
}

/* One after the other, or when split, all their first bytes before all their second ones. */
static gboolean
decode_fixed(const GraftParquetLeaf *leaf, gboolean is_split, GraftCursor data, guint count,
             GraftColumn *values)
{
  gsize size = size_of(leaf);
  GraftCursor all = graft_cursor_take(&data, size * count);

  for (gsize i = 0; i < count && !all.failed; i++) {
    guint64 bits = 0;

    for (gsize byte = 0; byte < size; byte++)
      bits |= (guint64) all.at[is_split ? byte * count + i : i * size + byte] << 8 * byte;
    append_number(leaf, bits, values);
  }
  return !all.failed;
}

static gboolean
decode_booleans(gboolean in_runs, GraftCursor data, guint count, GraftColumn *values)
{
  g_autofree guint32 *flags = g_new0(guint32, count);
  GraftCursor all =
    graft_cursor_take(&data, in_runs ? graft_cursor_fixed(&data, 4) : (count + 7) / 8);

  if (all.failed || (in_runs && !graft_parquet_unpack_runs(&all, 1, flags, count)))
    return FALSE;
  for (guint i = 0; i < count; i++) {
    double number = in_runs ? flags[i] != 0 : packed_at(all, 1, i) != 0;
    g_array_append_val(values->numbers, number);
  }
  return TRUE;
}

static gboolean
decode_deltas(const GraftParquetLeaf *leaf, GraftCursor data, guint count, GraftColumn *values)
{
  g_autofree guint64 *numbers = g_new0(guint64, count);

  if (!unpack_deltas(&data, numbers, count))
    return FALSE;
  for (guint i = 0; i < count; i++)
    append_number(leaf, numbers[i], values);
  return TRUE;
}

static gboolean
decode_indices(const GraftColumn *dictionary, GraftCursor data, guint count, GraftColumn *values)
{
  g_autofree guint32 *indices = g_new0(guint32, count);
  int bits = (int) graft_cursor_fixed(&data, 1);

  if (dictionary == NULL || bits > 32 || !graft_parquet_unpack_runs(&data, bits, indices, count))
    return FALSE;
  for (guint i = 0; i < count; i++) {
    if (indices[i] >= graft_column_count_values(dictionary))
      return FALSE;
    graft_column_append(values, dictionary, indices[i]);
  }
  return TRUE;
}

/* Each after its length, or all lengths first. Then they may also share starts with the one
 * before. */
static gboolean
decode_texts(GraftParquetReader *reader, gint64 encoding, GBytes *page, GraftCursor data,
             guint count, GraftColumn *values)
{
  g_autofree guint64 *shared = g_new0(guint64, count), *lengths = g_new0(guint64, count);
  const guint8 *base = g_bytes_get_data(page, NULL);

  if ((encoding == GRAFT_ENCODING_DELTA_BYTES && !unpack_deltas(&data, shared, count)) ||
      (encoding != GRAFT_ENCODING_PLAIN && !unpack_deltas(&data, lengths, count)))
    return FALSE;
  for (guint i = 0; i < count; i++) {
    guint32 size = encoding == GRAFT_ENCODING_PLAIN ? graft_cursor_fixed(&data, 4) : lengths[i];
    guint32 kept = shared[i];
    GraftCursor text = graft_cursor_take(&data, size);
    GBytes *before = i > 0 ? values->texts->pdata[values->texts->len - 1] : NULL;

    if (text.failed || kept > (before != NULL ? g_bytes_get_size(before) : 0))
      return FALSE;
    if (kept == 0) {
      g_ptr_array_add(values->texts, g_bytes_new_from_bytes(page, text.at - base, size));
      continue;
    }
    if (!graft_parquet_spend(&reader->bytes_left, (gint64) kept + size, NULL))
      return FALSE;

    guint8 *whole = g_malloc((gsize) kept + size);
    memcpy(whole, g_bytes_get_data(before, NULL), kept);
    memcpy(whole + kept, text.at, size);
    g_ptr_array_add(values->texts, g_bytes_new_take(whole, (gsize) kept + size));
  }
  return TRUE;
}

gboolean
graft_parquet_decode(GraftParquetReader *reader, gint64 encoding, GBytes *page, GraftCursor data,
                     guint count, GraftColumn *values, GError **error)
{
  const GraftParquetLeaf *leaf = reader->leaf;
  gboolean is_text = leaf->type == GRAFT_PARQUET_BYTES,
           is_flag = leaf->type == GRAFT_PARQUET_BOOLEAN;
  gboolean is_plain = encoding == GRAFT_ENCODING_PLAIN, ok;

  if (count == 0)
    return TRUE;
  if (encoding == GRAFT_ENCODING_DICTIONARY || encoding == GRAFT_ENCODING_PLAIN_DICTIONARY)
    ok = decode_indices(reader->dictionary, data, count, values);
  else if (is_text && (is_plain || encoding == GRAFT_ENCODING_DELTA_LENGTHS ||
                       encoding == GRAFT_ENCODING_DELTA_BYTES))
    ok = graft_parquet_spend(&reader->bytes_left, 64 * (gint64) count, NULL) &&
         decode_texts(reader, encoding, page, data, count, values);
  else if (is_flag && (is_plain || encoding == GRAFT_ENCODING_RLE))
    ok = decode_booleans(!is_plain, data, count, values);
  else if (!is_text && !is_flag && (is_plain || encoding == GRAFT_ENCODING_SPLIT))
    ok = decode_fixed(leaf, !is_plain, data, count, values);
  else if (encoding == GRAFT_ENCODING_DELTA &&
           (leaf->type == GRAFT_PARQUET_INT32 || leaf->type == GRAFT_PARQUET_INT64))
    ok = decode_deltas(leaf, data, count, values);
  else
    return graft_refuse(error,
                        _("The column “%s” has encoding %d, which Graft cannot read. Write the "
                          "table again with pyarrow’s defaults"),
                        leaf->name, (int) encoding);
  return ok || graft_parquet_refuse_damaged(error);
}
