/* Reading a column, page by page. A value's repetition level is 0 where it starts a row, and its
 * definition level says how much of its path in the schema is not null. */
#include "base/file.h"
#include "io/parquet/format.h"

#define ZLIB_CONST
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

/* What one column may unpack to: a base, so much for each byte of the file, and a ceiling. */
#define BASE_VALUES (1 << 22)
#define BASE_BYTES (64 << 20)
#define MAX_RATIO 1024
#define MAX_VALUES (1 << 27)
#define MAX_BYTES G_MAXINT32

enum { DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_2 };
enum { UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4, ZSTANDARD, LZ4_RAW };

typedef struct {
  gint64 type, size, stored_size, checksum;
  gboolean has_checksum;
  gint64 n_values, encoding;
  gint64 definition_encoding, repetition_encoding;        /* in version 1 */
  gint64 definition_size, repetition_size, is_compressed; /* in version 2 */
} Header;

gboolean
graft_parquet_refuse_damaged(GError **error)
{
  return graft_refuse(error, _("The table is damaged"));
}

gboolean
graft_parquet_spend(gint64 *left, gint64 amount, GError **error)
{
  if (amount < 0)
    return graft_parquet_refuse_damaged(error);
  if (amount > *left)
    return graft_refuse(error, _("The table is damaged, or too large to be read at once"));
  *left -= amount;
  return TRUE;
}

static Header
read_header(GraftCursor *in)
{
  Header page = {.is_compressed = TRUE};
  gint64 *own[] = {NULL, &page.type, &page.size, &page.stored_size, &page.checksum};

  for (GraftThriftField field = {0}; graft_thrift_next(in, &field);) {
    page.has_checksum |= field.id == 4;
    if (field.id >= 1 && field.id <= 4)
      *own[field.id] = graft_thrift_integer(in, field);
    else if (field.id == 5 && graft_thrift_enter(in, field))
      graft_thrift_integers(in, (GraftThriftTargets){NULL, &page.n_values, &page.encoding,
                                                     &page.definition_encoding,
                                                     &page.repetition_encoding});
    else if (field.id == 7 && graft_thrift_enter(in, field))
      graft_thrift_integers(in, (GraftThriftTargets){NULL, &page.n_values});
    else if (field.id == 8 && graft_thrift_enter(in, field))
      graft_thrift_integers(in, (GraftThriftTargets){NULL, &page.n_values, NULL, NULL,
                                                     &page.encoding, &page.definition_size,
                                                     &page.repetition_size, &page.is_compressed});
    else
      graft_thrift_skip(in, field);
  }
  return page;
}

static gboolean
inflate_whole(GraftCursor in, guint8 *out, gsize size)
{
  z_stream stream = {.next_in = in.at, .avail_in = graft_cursor_left(&in), .avail_out = size};

  stream.next_out = out;
  if (inflateInit2(&stream, MAX_WBITS + 32) != Z_OK) /* with either header */
    return FALSE;

  gboolean ok = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_out == 0;
  inflateEnd(&stream);
  return ok;
}

static GBytes *
decompress(gint64 codec, GraftCursor in, gsize size)
{
  gsize stored = graft_cursor_left(&in), written = size;

  if (codec == UNCOMPRESSED || size == 0)
    return stored >= size ? g_bytes_new(in.at, size) : NULL;

  g_autofree guint8 *out = g_try_malloc(size);
  gboolean ok = FALSE;

  if (out != NULL && codec == SNAPPY)
    ok = snappy_uncompress((const char *) in.at, stored, (char *) out, &written) == SNAPPY_OK;
  else if (out != NULL && codec == GZIP)
    ok = inflate_whole(in, out, size);
  else if (out != NULL)
    ok = ZSTD_decompress(out, size, in.at, stored) == size;
  return ok && written == size ? g_bytes_new_take(g_steal_pointer(&out), size) : NULL;
}

static GraftCursor
cursor_on(GBytes *bytes)
{
  gsize size = g_bytes_get_size(bytes);
  const guint8 *data = size > 0 ? g_bytes_get_data(bytes, NULL) : (const guint8 *) "";

  return (GraftCursor){data, data + size, FALSE};
}

/* Where only 0 is possible, nothing is written. */
static gboolean
read_levels(GraftCursor in, int highest, guint32 *levels, guint count)
{
  return highest == 0 ||
         graft_parquet_unpack_runs(&in, (int) g_bit_storage(highest), levels, count);
}

static GraftCursor
take_levels(GraftCursor *data, int highest, gint64 encoding)
{
  if (highest > 0 && encoding != GRAFT_ENCODING_RLE)
    graft_cursor_fail(data);
  return graft_cursor_take(data, highest > 0 ? graft_cursor_fixed(data, 4) : 0);
}

/* @levels holds those of version 2, which lie before the compressed part. */
static gboolean
read_values(GraftParquetReader *reader, const Header *page, GraftCursor levels, GBytes *content,
            GError **error)
{
  const GraftParquetLeaf *leaf = reader->leaf;
  guint count = (guint) page->n_values, present = 0, next = 0, defined = leaf->definition;
  g_autofree guint32 *repetitions = g_new0(guint32, count), *definitions = g_new0(guint32, count);
  g_autoptr(GraftColumn) values = graft_column_new(leaf);
  GraftCursor data = cursor_on(content);
  gboolean is_old = page->type == DATA_PAGE;
  GraftCursor first = is_old ? take_levels(&data, leaf->repetition, page->repetition_encoding)
                             : graft_cursor_take(&levels, page->repetition_size);
  GraftCursor second =
    is_old ? take_levels(&data, leaf->definition, page->definition_encoding) : levels;

  if (!read_levels(first, leaf->repetition, repetitions, count) ||
      !read_levels(second, leaf->definition, definitions, count))
    return graft_parquet_refuse_damaged(error);
  for (guint i = 0; i < count; i++)
    present += definitions[i] == defined;
  if (!graft_parquet_decode(reader, page->encoding, content, data, present, values, error))
    return FALSE;

  for (guint i = 0; i < count; i++) {
    guint start = graft_column_count_values(reader->column);

    if (definitions[i] > defined || repetitions[i] > (guint) leaf->repetition)
      return graft_parquet_refuse_damaged(error);
    if (repetitions[i] == 0)
      g_array_append_val(reader->column->starts, start);
    if (definitions[i] == defined)
      graft_column_append(reader->column, values, next++);
    else if (leaf->is_optional && definitions[i] == defined - 1)
      graft_column_append(reader->column, NULL, 0);
  }
  return TRUE;
}

static gboolean
read_page(GraftParquetReader *reader, gint64 codec, const Header *page, GraftCursor stored,
          GError **error)
{
  gboolean is_new = page->type == DATA_PAGE_2;

  if (page->has_checksum &&
      crc32_z(0, stored.at, graft_cursor_left(&stored)) != (guint32) page->checksum)
    return graft_parquet_refuse_damaged(error);
  if (!graft_parquet_spend(&reader->values_left, page->n_values, error) ||
      !graft_parquet_spend(&reader->bytes_left, page->size, error))
    return FALSE;

  guint64 level_bytes =
    is_new ? (guint64) page->repetition_size + (guint64) page->definition_size : 0;
  GraftCursor levels = graft_cursor_take(&stored, level_bytes);
  g_autoptr(GBytes) content =
    !levels.failed && level_bytes <= (guint64) page->size
      ? decompress(page->is_compressed ? codec : UNCOMPRESSED, stored, page->size - level_bytes)
      : NULL;

  if (content == NULL)
    return graft_parquet_refuse_damaged(error);
  if (page->type != DICTIONARY_PAGE)
    return read_values(reader, page, levels, content, error);
  g_clear_pointer(&reader->dictionary, graft_column_free);
  reader->dictionary = graft_column_new(reader->leaf);
  return graft_parquet_decode(reader, GRAFT_ENCODING_PLAIN, content, cursor_on(content),
                              (guint) page->n_values, reader->dictionary, error);
}

static gboolean
check_codec(gint64 codec, GError **error)
{
  static const char *const others[] = {
    [LZO] = "LZO", [BROTLI] = "Brotli", [LZ4] = "LZ4", [LZ4_RAW] = "LZ4"};

  if (codec < UNCOMPRESSED || codec > LZ4_RAW)
    return graft_parquet_refuse_damaged(error);
  return others[codec] == NULL ||
         graft_refuse(error,
                      _("The table is compressed with %s. Write it again with Snappy, Zstandard or "
                        "gzip"),
                      others[codec]);
}

static gboolean
read_chunk(GraftParquetReader *reader, GBytes *file, GraftParquetChunk chunk, gint64 rows,
           GError **error)
{
  GraftCursor whole = cursor_on(file);
  gint64 rows_after = reader->column->starts->len + rows, left = chunk.n_values;
  gboolean has_dictionary =
    chunk.dictionary_offset > 0 && chunk.dictionary_offset < chunk.data_offset;

  graft_cursor_take(&whole, has_dictionary ? chunk.dictionary_offset : chunk.data_offset);

  GraftCursor in = graft_cursor_take(&whole, chunk.size);
  g_clear_pointer(&reader->dictionary, graft_column_free);
  if (!check_codec(chunk.codec, error) ||
      !graft_parquet_spend(&reader->bytes_left, (gint64) graft_cursor_left(&in) / 2, error))
    return FALSE; /* or many chunks could name the same long stretch */
  while (left > 0) {
    Header page = read_header(&in);
    GraftCursor stored = graft_cursor_take(&in, page.stored_size);

    if (in.failed || page.type < DATA_PAGE || page.type > DATA_PAGE_2)
      return graft_parquet_refuse_damaged(error);
    if (page.type != INDEX_PAGE && !read_page(reader, chunk.codec, &page, stored, error))
      return FALSE;
    left -= page.type == DATA_PAGE || page.type == DATA_PAGE_2 ? page.n_values : 0;
  }
  return (left == 0 && reader->column->starts->len == rows_after) ||
         graft_parquet_refuse_damaged(error);
}

static const GraftParquetLeaf *
find_leaf(const GraftParquet *file, const char *name, GError **error)
{
  for (guint i = 0; i < file->leaves->len; i++) {
    const GraftParquetLeaf *leaf = &g_array_index(file->leaves, GraftParquetLeaf, i);

    if (!g_str_equal(leaf->name, name))
      continue;
    if (leaf->is_decimal || leaf->type == GRAFT_PARQUET_INT96 ||
        (leaf->type > GRAFT_PARQUET_BYTES && !leaf->is_half))
      return graft_refuse_null(error, _("The column “%s” holds neither plain numbers nor text"),
                               name);
    return leaf;
  }
  return graft_refuse_null(error, _("The table has no column “%s”"), name);
}

GraftColumn *
graft_parquet_read_rows(const GraftParquet *file, const char *name, gint64 first, gint64 count,
                        GError **error)
{
  const GraftParquetLeaf *leaf = find_leaf(file, name, error);

  if (leaf == NULL)
    return NULL;

  g_autoptr(GraftColumn) column = graft_column_new(leaf);
  gint64 share = MAX_RATIO * (gint64) g_bytes_get_size(file->content), row = 0;
  GraftParquetReader reader = {leaf, column, NULL, MIN(BASE_VALUES + share, MAX_VALUES),
                               MIN(BASE_BYTES + share, MAX_BYTES)};
  gboolean ok = TRUE;

  for (guint g = 0; ok && g < file->group_rows->len && row < first + count; g++) {
    gint64 rows = g_array_index(file->group_rows, gint64, g);

    row += rows;
    if (row <= first)
      column->first_row = row;
    else if (rows > 0)
      ok = read_chunk(&reader, file->content, g_array_index(leaf->chunks, GraftParquetChunk, g),
                      rows, error);
  }
  g_clear_pointer(&reader.dictionary, graft_column_free);
  g_array_append_vals(column->starts, &(guint){graft_column_count_values(column)}, 1);
  return ok ? g_steal_pointer(&column) : NULL;
}

GraftColumn *
graft_parquet_read(const GraftParquet *file, const char *name, GError **error)
{
  return graft_parquet_read_rows(file, name, 0, file->n_rows, error);
}
