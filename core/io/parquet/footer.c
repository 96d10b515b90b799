/* The end of a Parquet file, which has its schema and says where each column lies. */
#include "base/file.h"
#include "io/parquet/format.h"

#define MAGIC "PAR1"
#define MAX_DEPTH 32
#define MAX_ELEMENTS 65536
#define MAX_NAME_BYTES 1024
#define MAX_ROWS G_MAXINT32

enum { REQUIRED, OPTIONAL, REPEATED };
enum { CONVERTED_LIST = 3, CONVERTED_DECIMAL = 5, CONVERTED_UINT32 = 13, CONVERTED_UINT64 = 14 };
enum { LOGICAL_LIST = 3, LOGICAL_DECIMAL = 5, LOGICAL_HALF = 15 };

/* A node of the schema, which is written depth first. */
typedef struct {
  GraftCursor name;
  gint64 type, length, repetition, n_children, converted, logical;
} Element;

static Element
read_element(GraftCursor *in)
{
  Element element = {.name = graft_cursor_take(in, 0), .type = -1};
  gint64 *numbers[] = {[1] = &element.type,
                       [2] = &element.length,
                       [3] = &element.repetition,
                       [5] = &element.n_children,
                       [6] = &element.converted};

  for (GraftThriftField field = {0}; graft_thrift_next(in, &field);) {
    if (field.id == 4) {
      element.name = graft_thrift_binary(in, field);
    } else if (field.id >= 1 && field.id <= 6) {
      *numbers[field.id] = graft_thrift_integer(in, field);
    } else if (field.id == 10 && graft_thrift_enter(in, field)) {
      for (GraftThriftField kind = {0}; graft_thrift_next(in, &kind); graft_thrift_skip(in, kind))
        element.logical = kind.id;
    } else {
      graft_thrift_skip(in, field);
    }
  }
  return element;
}

typedef struct {
  const char *name; /* NULL at the root */
  int depth, definition, repetition;
  int nameless; /* levels that only spell a list: "list" and "element" */
} Branch;

static char *
name_within(Branch outer, GraftCursor name)
{
  g_autofree char *own = g_utf8_make_valid((const char *) name.at,
                                           (gssize) MIN(graft_cursor_left(&name), MAX_NAME_BYTES));

  if (outer.name == NULL)
    return g_steal_pointer(&own);
  return outer.nameless > 0 ? g_strdup(outer.name)
                            : g_strdup_printf("%.*s:%s", MAX_NAME_BYTES, outer.name, own);
}

/* Reads @count nodes with all that is below them, out of @left. */
static void
read_branches(GraftCursor *in, gint64 count, Branch outer, gsize *left, GArray *leaves)
{
  for (; count > 0 && !in->failed; count--) {
    if (*left == 0 || outer.depth > MAX_DEPTH) {
      graft_cursor_fail(in);
      return;
    }
    --*left;

    Element element = read_element(in);
    g_autofree char *name = name_within(outer, element.name);
    gboolean is_list = element.converted == CONVERTED_LIST || element.logical == LOGICAL_LIST;
    Branch branch = {name, outer.depth + 1, outer.definition + (element.repetition != REQUIRED),
                     outer.repetition + (element.repetition == REPEATED),
                     is_list ? 2 : MAX(outer.nameless - 1, 0)};

    if (element.n_children > 0 || element.type < 0) {
      read_branches(in, element.n_children, branch, left, leaves);
      continue;
    }

    GraftParquetLeaf leaf = {
      g_steal_pointer(&name),
      element.type,
      .is_unsigned = element.converted == CONVERTED_UINT32 || element.converted == CONVERTED_UINT64,
      .is_half = element.type == GRAFT_PARQUET_FIXED_BYTES && element.logical == LOGICAL_HALF &&
                 element.length == 2,
      .is_decimal = element.converted == CONVERTED_DECIMAL || element.logical == LOGICAL_DECIMAL,
      .is_optional = element.repetition == OPTIONAL,
      .definition = branch.definition,
      .repetition = branch.repetition,
      .chunks = g_array_new(FALSE, FALSE, sizeof(GraftParquetChunk)),
    };
    g_array_append_val(leaves, leaf);
  }
}

static void
read_schema(GraftCursor *in, gsize count, GraftParquet *file)
{
  if (count == 0 || count > MAX_ELEMENTS || file->leaves->len > 0 || file->group_rows->len > 0) {
    graft_cursor_fail(in);
    return;
  }
  count--;
  read_branches(in, read_element(in).n_children, (Branch){0}, &count, file->leaves);
  if (count > 0)
    graft_cursor_fail(in);
}

static GraftParquetChunk
read_chunk(GraftCursor *in)
{
  GraftParquetChunk chunk = {0};
  GraftThriftTargets targets = {[4] = &chunk.codec,
                                [5] = &chunk.n_values,
                                [7] = &chunk.size,
                                [9] = &chunk.data_offset,
                                [11] = &chunk.dictionary_offset};

  for (GraftThriftField field = {0}; graft_thrift_next(in, &field);) {
    if (field.id == 3 && graft_thrift_enter(in, field))
      graft_thrift_integers(in, targets);
    else
      graft_thrift_skip(in, field);
  }
  return chunk;
}

static void
read_group(GraftCursor *in, GraftParquet *file)
{
  gint64 rows = 0;
  int lists = 0;

  for (GraftThriftField field = {0}; graft_thrift_next(in, &field);) {
    if (field.id == 3) {
      rows = graft_thrift_integer(in, field);
    } else if (field.id != 1) {
      graft_thrift_skip(in, field);
    } else if (lists++ > 0 || graft_thrift_enter_list(in, field) != file->leaves->len) {
      graft_cursor_fail(in);
    } else {
      for (guint i = 0; i < file->leaves->len; i++) {
        GraftParquetChunk chunk = read_chunk(in);
        g_array_append_val(g_array_index(file->leaves, GraftParquetLeaf, i).chunks, chunk);
      }
    }
  }
  if (lists != 1 || rows < 0 || rows > MAX_ROWS - file->n_rows) {
    graft_cursor_fail(in);
    return;
  }
  file->n_rows += rows;
  g_array_append_val(file->group_rows, rows);
}

static gboolean
read_footer(GraftCursor in, GraftParquet *file)
{
  for (GraftThriftField field = {0}; graft_thrift_next(&in, &field);) {
    if (field.id == 2)
      read_schema(&in, graft_thrift_enter_list(&in, field), file);
    else if (field.id == 4)
      for (gsize n = graft_thrift_enter_list(&in, field); n > 0 && !in.failed; n--)
        read_group(&in, file);
    else
      graft_thrift_skip(&in, field);
  }
  return !in.failed && file->leaves->len > 0;
}

static void
leaf_clear(gpointer data)
{
  GraftParquetLeaf *leaf = data;

  g_free(leaf->name);
  g_array_unref(leaf->chunks);
}

GraftParquet *
graft_parquet_new(GBytes *content, GError **error)
{
  g_autoptr(GraftParquet) file = g_new(GraftParquet, 1);
  gsize size = 0;
  const guint8 *data = g_bytes_get_data(content, &size);

  *file = (GraftParquet){g_bytes_ref(content), g_array_new(FALSE, FALSE, sizeof(GraftParquetLeaf)),
                         g_array_new(FALSE, FALSE, sizeof(gint64)), 0};
  g_array_set_clear_func(file->leaves, leaf_clear);
  if (!graft_check_not_pointer(data, size, error))
    return NULL;
  if (size >= 12 && memcmp(data + size - 4, "PARE", 4) == 0)
    return graft_refuse_null(error, _("It is encrypted"));
  if (size < 4 || memcmp(data, MAGIC, 4) != 0)
    return graft_refuse_null(error, _("It is not a Parquet file"));
  if (size < 12 || memcmp(data + size - 4, MAGIC, 4) != 0)
    return graft_refuse_null(error, _("The table is cut short, or was never finished"));

  const guint8 *end = data + size - 8;
  guint64 length = graft_cursor_fixed(&(GraftCursor){end, end + 4, FALSE}, 4);
  if (length <= size - 12 && read_footer((GraftCursor){end - length, end, FALSE}, file))
    return g_steal_pointer(&file);
  graft_parquet_refuse_damaged(error);
  return NULL;
}

GraftParquet *
graft_parquet_open(const char *path, GError **error)
{
  g_autoptr(GMappedFile) mapped = graft_file_map(path, error);
  g_autoptr(GBytes) content = mapped != NULL ? g_mapped_file_get_bytes(mapped) : NULL;

  return content != NULL ? graft_parquet_new(content, error) : NULL;
}

void
graft_parquet_free(GraftParquet *file)
{
  g_bytes_unref(file->content);
  g_array_unref(file->leaves);
  g_array_unref(file->group_rows);
  g_free(file);
}

gint64
graft_parquet_count_rows(const GraftParquet *file)
{
  return file->n_rows;
}

GStrv
graft_parquet_list_columns(const GraftParquet *file)
{
  GStrv names = g_new0(char *, file->leaves->len + 1);

  for (guint i = 0; i < file->leaves->len; i++)
    names[i] = g_strdup(g_array_index(file->leaves, GraftParquetLeaf, i).name);
  return names;
}

gboolean
graft_parquet_has_column(const GraftParquet *file, const char *name)
{
  g_auto(GStrv) names = graft_parquet_list_columns(file);
  return g_strv_contains((const char *const *) names, name);
}
