#include "dataset/metadata.h"

#include "base/file.h"
#include "io/csv.h"
#include "io/json.h"

#include <glib/gstdio.h>

#define MAX_METADATA_BYTES (256 * GRAFT_MIB)
#define MAX_HEADER_LINE 10 /* a title may come first */
#define MAX_COLUMNS 1000
#define MAX_SOURCE_NUMBER 20
#define MAX_FAULTS 1000

static const char *const file_names[] = {"metadata.jsonl", "metadata.csv", NULL};

/* The columns of diffusers and musubi-tuner, and what people call them. The first found is used. */
static const char *const picture_columns[] = {
  "file_name", "image_path", "video_path", "image_file_name", "filename", "image", "video",
  "file",      "path",       NULL};
static const char *const caption_columns[] = {
  "text", "caption", "prompt", "edit_prompt", "instruction", "captions", "description", NULL};
static const char *const source_columns[] = {"control_path",
                                             "control_file_name",
                                             "conditioning_image_file_name",
                                             "conditioning_image",
                                             "cond_image_file_name",
                                             "source_file_name",
                                             NULL};
static const char *const mask_columns[] = {"mask_path", "mask_file_name", NULL};

typedef struct {
  GraftMetadata *metadata;
  const char *path, *folder;
  gboolean says_anything; /* beyond the pictures' names */
} Reader;

static void G_GNUC_PRINTF(2, 3) add_fault(Reader *reader, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  if (reader->metadata->faults->len < MAX_FAULTS)
    g_ptr_array_add(reader->metadata->faults, g_strdup_vprintf(format, arguments));
  va_end(arguments);
}

/* "File name" is "file_name". */
static char *
column_name(const char *written)
{
  return g_strdelimit(g_strstrip(g_ascii_strdown(written, -1)), " -", '_');
}

static const json_t *
get_column(const json_t *record, const char *const *names)
{
  const json_t *value = NULL;

  while (value == NULL && *names != NULL)
    value = json_object_get(record, *names++);
  return value;
}

/* Tables are written on Windows, from another working folder, or before the pictures moved. So a
 * path that does not lead into the table's folder is tried there without its first parts. */
static char *
locate(const Reader *reader, const char *written)
{
  g_autofree char *literal = g_canonicalize_filename(written, reader->folder);
  g_autofree char *inside = graft_path_relative_to(reader->folder, literal);

  if (inside[0] == '.' && g_file_test(literal, G_FILE_TEST_EXISTS))
    return g_steal_pointer(&literal);

  g_autofree char *name = g_strdelimit(g_strstrip(g_strdup(written)), "\\", '/');
  gboolean absolute = name[0] == '/' || (g_ascii_isalpha(name[0]) && name[1] == ':');

  for (const char *slash = strchr(name, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
    g_autofree char *head = g_strdup_printf("/%.*s", (int) (slash - name), name);
    g_autofree char *last = g_path_get_basename(head), *own = g_path_get_basename(reader->folder);

    if (slash[1] != '/' && (absolute || g_str_equal(last, own)) &&
        graft_path_exists(reader->folder, slash + 1))
      return g_canonicalize_filename(slash + 1, reader->folder);
  }
  return g_canonicalize_filename(name, reader->folder);
}

static gboolean
is_path(const json_t *value)
{
  return json_string_length(value) > 0 && json_string_length(value) < PATH_MAX;
}

static void
add_sources(const Reader *reader, const json_t *value, GStrvBuilder *sources)
{
  for (gsize i = 0; i < MAX(json_array_size(value), 1); i++) {
    const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
    g_autofree char *path = is_path(item) ? locate(reader, json_string_value(item)) : NULL;

    if (path != NULL)
      g_strv_builder_add(sources, path);
  }
}

static GStrv
read_sources(const Reader *reader, const json_t *record)
{
  g_autoptr(GStrvBuilder) sources = g_strv_builder_new();

  add_sources(reader, get_column(record, source_columns), sources);
  for (int number = 0; number <= MAX_SOURCE_NUMBER; number++) {
    char plain[32], padded[32];

    g_snprintf(plain, sizeof plain, "control_path_%d", number);
    g_snprintf(padded, sizeof padded, "control_path_%04d", number);
    add_sources(reader, get_column(record, (const char *[]){plain, padded, NULL}), sources);
  }
  return g_strv_builder_end(sources);
}

/* A list holds several captions. */
static void
append_caption(GString *caption, const json_t *value)
{
  for (gsize i = 0; i < MAX(json_array_size(value), 1); i++) {
    const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;

    if (item == NULL || json_is_null(item))
      continue;

    g_autofree char *text =
      json_is_string(item) ? g_strdup(json_string_value(item)) : graft_json_to_text(item);
    g_autofree char *lines = graft_text_with_line_feeds(g_strstrip(text));

    if (caption->len > 0 && *lines != '\0')
      g_string_append_c(caption, '\n');
    g_string_append(caption, lines);
  }
}

/* @record has its keys from column_name(). */
static void
add_row(Reader *reader, const json_t *record, int line)
{
  const json_t *name = get_column(record, picture_columns);
  const json_t *caption = get_column(record, caption_columns);
  const json_t *mask = get_column(record, mask_columns);

  if (!is_path(name)) {
    add_fault(reader, _("Line %d is left out, because it has no “file_name” or “image_path”"),
              line);
    return;
  }

  g_autofree char *picture = locate(reader, json_string_value(name));
  g_autofree char *key = graft_path_key(picture);
  GraftRow *row = g_hash_table_lookup(reader->metadata->by_picture, key);

  if (row == NULL) {
    row = g_atomic_rc_box_new(GraftRow);
    *row = (GraftRow){
      g_strdup(reader->path),       line,
      g_steal_pointer(&picture),    g_string_new(NULL),
      read_sources(reader, record), is_path(mask) ? locate(reader, json_string_value(mask)) : NULL};
    g_ptr_array_add(reader->metadata->rows, row);
    g_hash_table_insert(reader->metadata->by_picture, g_steal_pointer(&key), row);
  }
  append_caption(row->caption, caption);
  reader->says_anything |= caption != NULL || row->sources[0] != NULL || row->mask != NULL;
}

static void
read_json_line(Reader *reader, const char *text, gsize length, int line)
{
  json_error_t fault;
  g_autoptr(json_t) written = json_loadb(text, length, 0, &fault), record = json_object();
  const char *key;
  json_t *value;

  if (written == NULL) {
    add_fault(reader, _("Line %d is left out, because it is not one JSON object (%s)"), line,
              fault.text);
    return;
  }
  json_object_foreach (written, key, value) {
    g_autofree char *name = column_name(key);
    json_object_set(record, name, value);
  }
  add_row(reader, record, line);
}

static void
read_json_lines(Reader *reader, const char *text)
{
  for (int line = 1; *text != '\0'; line++) {
    gsize length = strcspn(text, "\n");

    if (strspn(text, " \t") < length)
      read_json_line(reader, text, length, line);
    text += length + (text[length] != '\0');
  }
}

/* The first line that has a column of pictures, with whichever separator shows it. */
static GStrv
find_header(const char *text, GraftCsv *csv)
{
  for (int line = 1; line <= MAX_HEADER_LINE; line++) {
    for (const char *separator = ",;\t|"; *separator != '\0'; separator++) {
      *csv = (GraftCsv){text, *separator, line};

      g_auto(GStrv) header = graft_csv_next(csv);
      gboolean found = FALSE;

      for (char **name = header; name != NULL && *name != NULL; name++) {
        g_autofree char *written = *name;

        *name = column_name(written);
        found |= g_strv_contains(picture_columns, *name);
      }
      if (found && g_strv_length(header) <= MAX_COLUMNS)
        return g_steal_pointer(&header);
    }
    text += strcspn(text, "\n");
    text += *text != '\0';
  }
  return NULL;
}

static void
read_csv_record(Reader *reader, GStrv header, GStrv fields, char separator, int line)
{
  g_autoptr(json_t) record = json_object();
  guint columns = g_strv_length(header), count = g_strv_length(fields);

  while (count > 0 && fields[count - 1][strspn(fields[count - 1], " \t")] == '\0') {
    count--;
    g_clear_pointer(&fields[count], g_free);
  }
  while (header[columns - 1][0] == '\0')
    columns--;
  if (count == 0)
    return;
  /* In the last column, a caption's commas need no quotation marks to be understood. */
  if (count > columns && !g_strv_contains(caption_columns, header[columns - 1])) {
    add_fault(reader,
              _("Line %d is left out, because it has more fields than the header. Put its caption "
                "in quotation marks."),
              line);
    return;
  }
  for (guint i = columns; i-- > 0;) { /* of two columns with one name, the first wins */
    g_autofree char *rest =
      i == columns - 1 && i < count ? g_strjoinv((char[]){separator, '\0'}, fields + i) : NULL;

    json_object_set_new(record, header[i],
                        json_string(i >= count     ? ""
                                    : rest != NULL ? rest
                                                   : fields[i]));
  }
  add_row(reader, record, line);
}

static void
read_csv(Reader *reader, const char *text)
{
  GraftCsv csv;
  g_auto(GStrv) header = find_header(text, &csv);

  if (header == NULL)
    add_fault(reader, _("It has no column “file_name”. Name the columns in its first line."));
  while (header != NULL && *csv.at != '\0') {
    int line = csv.line;
    g_auto(GStrv) fields = graft_csv_next(&csv);

    if (fields == NULL) {
      add_fault(reader,
                _("Line %d and the rest are left out, because a quotation mark is never closed"),
                line);
      return;
    }
    read_csv_record(reader, header, fields, csv.separator, line);
  }
}

static GraftMetadata *
read_metadata(const char *path, const char *stamp)
{
  g_autoptr(GError) error = NULL;
  g_autofree char *text = graft_file_read_text(path, MAX_METADATA_BYTES, &error);
  g_autofree char *folder = g_path_get_dirname(path);
  GraftMetadata *metadata = g_atomic_rc_box_new(GraftMetadata);
  Reader reader = {metadata, path, folder, FALSE};

  *metadata = (GraftMetadata){g_ptr_array_new_with_free_func((GDestroyNotify) graft_row_unref),
                              g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                              g_ptr_array_new_with_free_func(g_free), g_strdup(stamp)};
  if (text == NULL)
    add_fault(&reader, "%s", error->message);
  else if (g_str_has_suffix(path, ".csv"))
    read_csv(&reader, text);
  else
    read_json_lines(&reader, text);
  if (metadata->rows->len == 0 && metadata->faults->len == 0)
    add_fault(&reader, _("It has no rows"));
  if (metadata->rows->len > 0 && !reader.says_anything) {
    add_fault(&reader, _("It has no column of captions. Name that “text” or “caption”."));
    g_hash_table_remove_all(metadata->by_picture);
    g_ptr_array_set_size(metadata->rows, 0);
  }
  return metadata;
}

gboolean
graft_is_metadata_name(const char *name)
{
  return g_strv_contains(file_names, name);
}

GraftMetadata *
graft_metadata_open(const char *path)
{
  static GMutex lock;
  static GHashTable *known; /* by path: every picture asks for the same few files */
  GStatBuf status;

  if (g_stat(path, &status) != 0)
    return NULL;

  g_autofree char *absolute = g_canonicalize_filename(path, NULL);
  g_autofree char *stamp =
    g_strdup_printf("%lu %ld %ld.%ld", (gulong) status.st_ino, (long) status.st_size,
                    (long) status.st_ctim.tv_sec, status.st_ctim.tv_nsec);

  g_mutex_lock(&lock);
  if (known == NULL)
    known =
      g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) graft_metadata_unref);

  GraftMetadata *metadata = g_hash_table_lookup(known, absolute);
  if (metadata == NULL || !g_str_equal(metadata->stamp, stamp)) {
    metadata = read_metadata(absolute, stamp);
    g_hash_table_insert(known, g_steal_pointer(&absolute), metadata);
  }
  g_atomic_rc_box_acquire(metadata);
  g_mutex_unlock(&lock);
  return metadata;
}

static void
metadata_clear(gpointer data)
{
  GraftMetadata *metadata = data;

  g_hash_table_unref(metadata->by_picture);
  g_ptr_array_unref(metadata->rows);
  g_ptr_array_unref(metadata->faults);
  g_free(metadata->stamp);
}

void
graft_metadata_unref(GraftMetadata *metadata)
{
  g_atomic_rc_box_release_full(metadata, metadata_clear);
}

GraftRow *
graft_metadata_find(const char *picture)
{
  g_autofree char *folder = g_canonicalize_filename(picture, NULL), *key = graft_path_key(folder);

  for (char *slash; (slash = strrchr(folder, '/')) != NULL;) {
    *slash = '\0';
    for (const char *const *name = file_names; *name != NULL; name++) {
      g_autofree char *path = g_strconcat(folder, "/", *name, NULL);
      g_autoptr(GraftMetadata) metadata = graft_metadata_open(path);
      GraftRow *row = metadata != NULL ? g_hash_table_lookup(metadata->by_picture, key) : NULL;

      if (row != NULL)
        return g_atomic_rc_box_acquire(row);
    }
  }
  return NULL;
}

static void
row_clear(gpointer data)
{
  GraftRow *row = data;

  g_free(row->file);
  g_free(row->picture);
  g_string_free(row->caption, TRUE);
  g_strfreev(row->sources);
  g_free(row->mask);
}

void
graft_row_unref(GraftRow *row)
{
  g_atomic_rc_box_release_full(row, row_clear);
}
