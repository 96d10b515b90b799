#include "dataset/metadata.h"

#include "base/file.h"
#include "io/csv.h"
#include "io/video/video.h"

#define MAX_HEADER_LINE 10 /* a title may come first */

/* Such as "blip_caption", but not "negative_prompt" or "caption_file". */
#define CAPTION_LIKE                                                                              \
  "^(?!.*(neg|file|path|model|source|lang|type|_id$))(.*_)?(caption|prompt|text|tag|description)" \
  "s?(_|\\d|$)"

static void
read_json_line(GraftMetadataReader *reader, const char *text, gsize length, int line)
{
  json_error_t fault;
  g_autoptr(json_t) written = json_loadb(text, length, 0, &fault);
  g_autoptr(json_t) record = graft_record_new(written);

  if (written != NULL) {
    graft_metadata_add_row(reader, record, line);
    return;
  }
  graft_metadata_add_fault(reader, TRUE,
                           _("Line %d is left out, because it is not one JSON object (%s)"), line,
                           fault.text);
}

static void
read_json_lines(GraftMetadataReader *reader, const char *text)
{
  for (int line = 1; *text != '\0'; line++) {
    gsize length = strcspn(text, "\n");

    if (strspn(text, " \t") < length)
      read_json_line(reader, text, length, line);
    text += length + (text[length] != '\0');
  }
}

static void
read_json_records(GraftMetadataReader *reader, const json_t *list)
{
  for (gsize i = 0; i < json_array_size(list); i++) {
    g_autoptr(json_t) record = graft_record_new(json_array_get(list, i));
    graft_metadata_add_row(reader, record, 0);
  }
}

static gboolean
is_list_of_records(const json_t *value)
{
  g_autoptr(json_t) first = graft_record_new(json_array_get(value, 0));
  return graft_record_get(first, graft_image_columns) != NULL;
}

/* One record, a list of them that may lie under some key, or captions under their images' names. */
static void
read_json_document(GraftMetadataReader *reader, json_t *root)
{
  g_autoptr(json_t) record = graft_record_new(root);
  gboolean has_lists = FALSE;
  const char *key;
  json_t *value;

  if (graft_json_is_path(graft_record_get(record, graft_image_columns))) {
    graft_metadata_add_row(reader, record, 0);
    return;
  }
  read_json_records(reader, root);
  json_object_foreach (root, key, value) {
    if (is_list_of_records(value)) {
      read_json_records(reader, value);
      has_lists = TRUE;
    }
  }
  if (has_lists)
    return;
  json_object_foreach (root, key, value)
    graft_metadata_add_member(reader, key, value);
}

/* Whatever its top level is. */
static json_t *
parse_json(const char *text, const char *path, GError **error)
{
  g_autofree char *wrapped = g_strconcat("{\"all\":", text, "}", NULL);
  g_autoptr(json_t) root = graft_json_parse(wrapped, path, error);

  return json_incref(json_object_get(root, "all"));
}

/* People give either kind of JSON either extension. */
static gboolean
has_a_record_a_line(const char *text, gboolean is_named_so)
{
  text += strspn(text, " \t\n");
  if (is_named_so)
    return *text != '[';

  gsize length = strcspn(text, "\n");
  g_autoptr(json_t) first =
    text[length + strspn(text + length, " \t\n")] == '{' ? json_loadb(text, length, 0, NULL) : NULL;
  return first != NULL;
}

static void
read_json(GraftMetadataReader *reader, const char *text, gboolean is_named_lines)
{
  g_autoptr(GError) error = NULL;

  if (has_a_record_a_line(text, is_named_lines)) {
    read_json_lines(reader, text);
    return;
  }

  g_autoptr(json_t) root = parse_json(text, reader->path, &error);
  if (root != NULL) {
    read_json_document(reader, root);
    return;
  }
  graft_metadata_add_fault(reader, TRUE, "%s", error->message);
}

/* The first line that has a column of images, with whichever separator shows it. */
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

        *name = graft_column_name_fold(written);
        found |= g_strv_contains(graft_image_columns, *name);
      }
      if (found && g_strv_length(header) <= GRAFT_MAX_COLUMNS)
        return g_steal_pointer(&header);
    }
    text += strcspn(text, "\n");
    text += *text != '\0';
  }
  return NULL;
}

static void
read_csv_record(GraftMetadataReader *reader, GStrv header, GStrv fields, char separator, int line)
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
  if (count > columns && !g_strv_contains(graft_caption_columns, header[columns - 1])) {
    graft_metadata_add_fault(
      reader, TRUE,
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
  graft_metadata_add_row(reader, record, line);
}

/* Has every record the name of an image, and then one field of words? */
static gboolean
has_only_pairs(GraftCsv csv)
{
  gboolean any = FALSE;

  while (*csv.at != '\0') {
    g_auto(GStrv) fields = graft_csv_next(&csv);
    guint count = fields != NULL ? g_strv_length(fields) : 0;

    if (count == 1 && *g_strstrip(fields[0]) == '\0')
      continue;
    if (count != 2 || !graft_is_media_name(g_strstrip(fields[0])))
      return FALSE;
    any |= graft_text_has_words(g_strstrip(fields[1]));
  }
  return any;
}

static GStrv
imply_header(const char *text, GraftCsv *csv)
{
  for (const char *separator = ",;\t|"; *separator != '\0'; separator++) {
    *csv = (GraftCsv){text, *separator, 1};
    if (has_only_pairs(*csv))
      return g_strsplit("file_name text", " ", -1);
  }
  return NULL;
}

static void
read_csv(GraftMetadataReader *reader, const char *text)
{
  GraftCsv csv;
  g_auto(GStrv) header = imply_header(text, &csv);

  if (header == NULL)
    header = find_header(text, &csv);
  if (header == NULL) {
    graft_metadata_add_fault(
      reader, graft_text_has_words(text + strspn(text, "\n")),
      _("It has no column “file_name”. Name the columns in its first line."));
  }
  while (header != NULL && *csv.at != '\0') {
    int line = csv.line;
    g_auto(GStrv) fields = graft_csv_next(&csv);

    if (fields == NULL) {
      graft_metadata_add_fault(
        reader, TRUE,
        _("Line %d and the rest are left out, because a quotation mark is never closed"), line);
      return;
    }
    read_csv_record(reader, header, fields, csv.separator, line);
  }
}

static void
read_table(GraftMetadataReader *reader, const char *text)
{
  g_hash_table_remove_all(reader->by_image);
  g_ptr_array_set_size(reader->metadata->rows, 0);
  g_ptr_array_set_size(reader->metadata->faults, 0);
  reader->metadata->damage = NULL;
  if (graft_has_extension(reader->path, "json jsonl"))
    read_json(reader, text, graft_has_extension(reader->path, "jsonl"));
  else
    read_csv(reader, text);
}

/* How many of the unknown columns are named like captions. Gives one of them. */
static guint
count_caption_like(const GraftMetadataReader *reader, char **column)
{
  g_autoptr(GList) names = g_hash_table_get_keys(reader->others);
  guint count = 0;

  for (const GList *name = names; name != NULL; name = name->next)
    if (g_regex_match_simple(CAPTION_LIKE, name->data, G_REGEX_RAW, 0) && count++ == 0)
      *column = g_strdup(name->data);
  return count;
}

GraftMetadata *
graft_metadata_parse(const char *text, const char *path, const char *folder)
{
  g_autoptr(GHashTable) by_image = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) others = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autofree char *column = NULL;
  GraftMetadata *metadata = g_new(GraftMetadata, 1);
  GraftMetadataReader reader = {metadata, path, folder, by_image, .others = others};

  *metadata =
    (GraftMetadata){g_ptr_array_new_with_free_func((GDestroyNotify) graft_metadata_row_unref),
                    g_ptr_array_new_with_free_func(g_free), NULL};
  read_table(&reader, text);

  guint candidates = reader.has_captions ? 0 : count_caption_like(&reader, &column);
  if (candidates == 1) {
    reader.column = column;
    read_table(&reader, text);
  }
  if (metadata->rows->len == 0 && metadata->faults->len == 0)
    graft_metadata_add_fault(&reader, FALSE, _("It has no rows"));
  if (metadata->rows->len > 0 && (!reader.says_anything || candidates > 1)) {
    graft_metadata_add_fault(
      &reader, candidates > 1 || (reader.names_images && g_hash_table_size(others) > 0),
      _("It has no column of captions. Name that “text” or “caption”."));
  }
  if (!reader.says_anything)
    g_ptr_array_set_size(metadata->rows, 0);
  return metadata;
}

void
graft_metadata_free(GraftMetadata *metadata)
{
  g_ptr_array_unref(metadata->rows);
  g_ptr_array_unref(metadata->faults);
  g_free(metadata);
}

char *
graft_metadata_parse_caption(const char *text, const char *path, GError **error)
{
  g_autoptr(json_t) root = parse_json(text, path, error);

  if (root == NULL)
    return NULL;

  g_autoptr(json_t) record = graft_record_new(root);
  GString *caption = g_string_new(NULL);

  if (json_is_string(root) || json_is_string(json_array_get(root, 0)))
    json_object_set(record, "text", root);
  /* Photo libraries and downloaders write such files too, and mean something else by this. */
  json_object_del(record, "description");
  graft_record_append_caption(caption, record);
  return g_string_free(caption, FALSE);
}
