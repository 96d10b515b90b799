#include "dataset/metadata.h"

#include "base/file.h"
#include "base/place.h"
#include "dataset/listing.h"
#include "io/csv.h"
#include "io/json.h"

#define MAX_HEADER_LINE 10 /* a title may come first */
#define MAX_COLUMNS 1000
#define MAX_SOURCE_NUMBER 20
#define MAX_FAULTS 1000

/* Such as "blip_caption", but not "negative_prompt" or "caption_file". */
#define CAPTION_LIKE                                                                              \
  "^(?!.*(neg|file|path|model|source|lang|type|_id$))(.*_)?(caption|prompt|text|tag|description)" \
  "s?(_|\\d|$)"

/* The columns of diffusers and musubi-tuner, and what people call them. The first that is filled is
 * used. */
static const char *const image_columns[] = {
  "file_name", "image_path", "video_path", "image_file_name", "filename", "image", "video",
  "file",      "path",       NULL};
static const char *const caption_columns[] = {"text",        "caption",     "prompt",
                                              "edit_prompt", "instruction", "captions",
                                              "description", "tags",        NULL};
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
  GHashTable *by_image;   /* its rows, by graft_path_key() */
  GHashTable *others;     /* the names of the unknown columns that hold words */
  const char *column;     /* one of those, which has the captions; or NULL */
  gboolean says_anything; /* beyond the images' names */
  gboolean has_captions, names_images;
} Reader;

static void G_GNUC_PRINTF(2, 3) add_fault(Reader *reader, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  if (reader->metadata->faults->len < MAX_FAULTS)
    g_ptr_array_add(reader->metadata->faults, g_strdup_vprintf(format, arguments));
  va_end(arguments);
}

/* Whatever could not be parsed may have been a caption. */
static void
note_damage(Reader *reader)
{
  GraftMetadata *metadata = reader->metadata;

  if (metadata->damage == NULL)
    metadata->damage = metadata->faults->pdata[metadata->faults->len - 1];
}

/* "File name" is "file_name". */
static char *
column_name(const char *written)
{
  return g_strdelimit(g_strstrip(g_ascii_strdown(written, -1)), " -", '_');
}

static json_t *
with_column_names(json_t *written)
{
  json_t *record = json_object(), *value;
  const char *key;

  json_object_foreach (written, key, value) {
    g_autofree char *name = column_name(key);
    json_object_set(record, name, value);
  }
  return record;
}

static gboolean
is_blank(const json_t *value)
{
  const char *text = json_string_value(value);

  if (text != NULL)
    return text[strspn(text, " \t\r\n")] == '\0';
  return value == NULL || json_is_null(value) ||
         (json_is_array(value) && json_array_size(value) == 0);
}

/* A blank one only if no other says more. */
static const json_t *
get_column(const json_t *record, const char *const *names)
{
  const json_t *found = NULL;

  for (; is_blank(found) && *names != NULL; names++)
    if (json_object_get(record, *names) != NULL)
      found = json_object_get(record, *names);
  return found;
}

/* A string or a list of strings. ComfyUI's "prompt" is its graph, which some tools quote. */
static gboolean
is_text(const json_t *value)
{
  const char *text = json_string_value(value);

  for (gsize i = 0; i < json_array_size(value); i++)
    if (!json_is_string(json_array_get(value, i)) && !json_is_null(json_array_get(value, i)))
      return FALSE;
  return text != NULL ? *text != '{' || strstr(text, "\"class_type\"") == NULL
                      : json_is_array(value);
}

static const json_t *
get_caption(const json_t *record)
{
  for (const char *const *name = caption_columns; *name != NULL; name++) {
    const json_t *value = json_object_get(record, *name);

    if (!is_blank(value) && is_text(value))
      return value;
  }
  return NULL;
}

static gboolean
is_image_name(const char *name)
{
  return graft_has_extension(name, GRAFT_IMAGE_EXTENSIONS) || graft_is_video_name(name);
}

/* Neither a number nor another image. */
static gboolean
has_words(const char *text)
{
  return text[strspn(text, "0123456789+-.,: \t")] != '\0' && !is_image_name(text);
}

static gboolean
is_absolute_anywhere(const char *name)
{
  return name[0] == '/' || name[0] == '\\' || (g_ascii_isalpha(name[0]) && name[1] == ':');
}

/* Tables are written on Windows, from another working folder, or before the images moved. So a
 * path that does not lead into the table's folder is tried there without its first parts. */
static char *
locate(const Reader *reader, const char *written)
{
  g_autofree char *literal = graft_path_absolute(written, reader->folder);
  g_autofree char *inside = graft_path_relative_to(reader->folder, literal);

  if (inside[0] == '.' && g_file_test(literal, G_FILE_TEST_EXISTS))
    return g_steal_pointer(&literal);

  g_autofree char *name = g_strdelimit(g_strstrip(g_strdup(written)), "\\", '/');
  gboolean absolute = is_absolute_anywhere(name);

  for (const char *slash = strchr(name, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
    g_autofree char *head = g_strdup_printf("/%.*s", (int) (slash - name), name);
    g_autofree char *last = g_path_get_basename(head), *own = g_path_get_basename(reader->folder);

    if (slash[1] != '/' && (absolute || g_str_equal(last, own)) &&
        graft_path_exists(reader->folder, slash + 1))
      return graft_path_absolute(slash + 1, reader->folder);
  }
  return graft_path_absolute(name, reader->folder);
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

/* The items of a list are set apart by @separator. */
static void
append_texts(GString *caption, const json_t *value, const char *separator)
{
  for (gsize i = 0; i < MAX(json_array_size(value), 1); i++) {
    const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;

    if (!json_is_string(item))
      continue;

    g_autofree char *text = g_strdup(json_string_value(item));
    g_autofree char *lines = graft_text_with_line_feeds(g_strstrip(text));

    if (caption->len > 0 && *lines != '\0')
      g_string_append(caption, separator);
    g_string_append(caption, lines);
  }
}

/* A list holds several captions, unless it is one of tags. */
static void
append_caption(GString *caption, const json_t *record)
{
  const json_t *value = get_caption(record);
  gboolean are_tags = value != NULL && value == json_object_get(record, "tags");
  g_autoptr(GString) own = g_string_new(NULL);

  append_texts(own, value, are_tags ? ", " : "\n");
  if (caption->len > 0 && own->len > 0)
    g_string_append_c(caption, '\n');
  g_string_append(caption, own->str);
}

static void
note_other_columns(Reader *reader, json_t *record)
{
  const char *key;
  json_t *value;

  json_object_foreach (record, key, value) {
    const char *text = json_string_value(json_is_array(value) ? json_array_get(value, 0) : value);

    if (text != NULL && has_words(text) && !g_strv_contains(image_columns, key) &&
        g_hash_table_size(reader->others) < MAX_COLUMNS)
      g_hash_table_add(reader->others, g_strdup(key));
  }
}

/* @record has its keys from column_name(). */
static void
add_row(Reader *reader, json_t *record, int line)
{
  if (reader->column != NULL && json_object_get(record, reader->column) != NULL)
    json_object_set(record, g_str_has_suffix(reader->column, "tags") ? "tags" : "text",
                    json_object_get(record, reader->column));

  const json_t *name = get_column(record, image_columns);
  const json_t *caption = get_column(record, caption_columns);
  const json_t *mask = get_column(record, mask_columns);

  if (!is_path(name)) {
    if (line > 0)
      add_fault(reader, _("Line %d is left out, because it has no “file_name” or “image_path”"),
                line);
    else if (reader->metadata->faults->len == 0)
      add_fault(reader, _("Entries without a “file_name” or “image_path” are left out"));
    if (get_caption(record) != NULL)
      note_damage(reader);
    return;
  }

  const char *written = json_string_value(name);
  g_autofree char *image = locate(reader, written);
  g_autofree char *key = graft_path_key(image);
  GraftMetadataRow *row = g_hash_table_lookup(reader->by_image, key);

  if (row == NULL) {
    row = g_atomic_rc_box_new(GraftMetadataRow);
    *row = (GraftMetadataRow){g_strdup(reader->path),
                              line,
                              g_steal_pointer(&image),
                              is_absolute_anywhere(written) || strpbrk(written, "/\\") == NULL,
                              g_string_new(NULL),
                              read_sources(reader, record),
                              is_path(mask) ? locate(reader, json_string_value(mask)) : NULL};
    g_ptr_array_add(reader->metadata->rows, row);
    g_hash_table_insert(reader->by_image, g_steal_pointer(&key), row);
  }
  append_caption(row->caption, record);
  reader->has_captions |= row->caption->len > 0;
  reader->names_images |= graft_metadata_row_names_image(row);
  if (!reader->has_captions)
    note_other_columns(reader, record);
  if (!is_blank(caption) && get_caption(record) == NULL) {
    add_fault(reader, _("The caption of “%s” is not a text or a list of texts"), written);
    if (graft_metadata_row_names_image(row) || !json_is_number(caption))
      note_damage(reader);
  }
  reader->says_anything |= caption != NULL || row->sources[0] != NULL || row->mask != NULL;
}

static void
read_json_line(Reader *reader, const char *text, gsize length, int line)
{
  json_error_t fault;
  g_autoptr(json_t) written = json_loadb(text, length, 0, &fault);
  g_autoptr(json_t) record = with_column_names(written);

  if (written != NULL) {
    add_row(reader, record, line);
    return;
  }
  add_fault(reader, _("Line %d is left out, because it is not one JSON object (%s)"), line,
            fault.text);
  note_damage(reader);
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

static void
read_json_records(Reader *reader, const json_t *list)
{
  for (gsize i = 0; i < json_array_size(list); i++) {
    g_autoptr(json_t) record = with_column_names(json_array_get(list, i));
    add_row(reader, record, 0);
  }
}

/* As sd-scripts has it: under an image's name, and with the tags after the caption. */
static void
read_json_member(Reader *reader, const char *name, json_t *value)
{
  g_autoptr(json_t) record =
    json_is_object(value) ? with_column_names(value) : json_pack("{s:O}", "text", value);
  const json_t *caption = get_column(record, caption_columns);
  const json_t *tags = json_object_get(record, "tags");

  if (json_is_string(caption) && caption != tags && !is_blank(tags)) {
    g_autoptr(GString) both = g_string_new(NULL);

    append_texts(both, caption, "");
    append_texts(both, tags, ", ");
    json_object_set_new(record, "text", json_string(both->str));
  }
  if (get_column(record, image_columns) == NULL)
    json_object_set_new(record, "file_name", json_string(name));
  add_row(reader, record, 0);
}

static gboolean
is_list_of_records(const json_t *value)
{
  g_autoptr(json_t) first = with_column_names(json_array_get(value, 0));
  return get_column(first, image_columns) != NULL;
}

/* One record, a list of them that may lie under some key, or captions under their images' names. */
static void
read_json_document(Reader *reader, json_t *root)
{
  g_autoptr(json_t) record = with_column_names(root);
  gboolean has_lists = FALSE;
  const char *key;
  json_t *value;

  if (is_path(get_column(record, image_columns))) {
    add_row(reader, record, 0);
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
    read_json_member(reader, key, value);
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
read_json(Reader *reader, const char *text, gboolean is_named_lines)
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
  add_fault(reader, "%s", error->message);
  note_damage(reader);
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

        *name = column_name(written);
        found |= g_strv_contains(image_columns, *name);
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
    note_damage(reader);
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
    if (count != 2 || !is_image_name(g_strstrip(fields[0])))
      return FALSE;
    any |= has_words(g_strstrip(fields[1]));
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
read_csv(Reader *reader, const char *text)
{
  GraftCsv csv;
  g_auto(GStrv) header = imply_header(text, &csv);

  if (header == NULL)
    header = find_header(text, &csv);
  if (header == NULL) {
    add_fault(reader, _("It has no column “file_name”. Name the columns in its first line."));
    if (has_words(text + strspn(text, "\n")))
      note_damage(reader);
  }
  while (header != NULL && *csv.at != '\0') {
    int line = csv.line;
    g_auto(GStrv) fields = graft_csv_next(&csv);

    if (fields == NULL) {
      add_fault(reader,
                _("Line %d and the rest are left out, because a quotation mark is never closed"),
                line);
      note_damage(reader);
      return;
    }
    read_csv_record(reader, header, fields, csv.separator, line);
  }
}

static void
read_table(Reader *reader, const char *text)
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
count_caption_like(const Reader *reader, char **column)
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
  Reader reader = {metadata, path, folder, by_image, .others = others};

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
    add_fault(&reader, _("It has no rows"));
  if (metadata->rows->len > 0 && (!reader.says_anything || candidates > 1)) {
    add_fault(&reader, _("It has no column of captions. Name that “text” or “caption”."));
    if (candidates > 1 || (reader.names_images && g_hash_table_size(others) > 0))
      note_damage(&reader);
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

  g_autoptr(json_t) record = with_column_names(root);
  GString *caption = g_string_new(NULL);

  if (json_is_string(root) || json_is_string(json_array_get(root, 0)))
    json_object_set(record, "text", root);
  /* Photo libraries and downloaders write such files too, and mean something else by this. */
  json_object_del(record, "description");
  append_caption(caption, record);
  return g_string_free(caption, FALSE);
}

gboolean
graft_metadata_row_names_image(const GraftMetadataRow *row)
{
  return is_image_name(row->image);
}

GraftMetadataRow *
graft_metadata_row_ref(GraftMetadataRow *row)
{
  return g_atomic_rc_box_acquire(row);
}

static void
row_clear(gpointer data)
{
  GraftMetadataRow *row = data;

  g_free(row->file);
  g_free(row->image);
  g_string_free(row->caption, TRUE);
  g_strfreev(row->sources);
  g_free(row->mask);
}

void
graft_metadata_row_unref(GraftMetadataRow *row)
{
  g_atomic_rc_box_release_full(row, row_clear);
}
