#include "dataset/metadata-rows.h"

#include "base/file.h"
#include "io/video/video.h"

#define MAX_REFERENCE_NUMBER 20
#define MAX_FAULTS 1000

/* The columns of diffusers and musubi-tuner, and what people call them. The first that is filled is
 * used. */
const char *const graft_image_columns[] = {
  "file_name", "image_path", "video_path", "image_file_name", "filename", "image", "video",
  "file",      "path",       NULL};
const char *const graft_caption_columns[] = {"text",        "caption",     "prompt",
                                             "edit_prompt", "instruction", "captions",
                                             "description", "tags",        NULL};
static const char *const reference_columns[] = {"control_path",
                                                "control_file_name",
                                                "conditioning_image_file_name",
                                                "conditioning_image",
                                                "cond_image_file_name",
                                                "source_file_name",
                                                NULL};
static const char *const mask_columns[] = {"mask_path", "mask_file_name", NULL};

static void
note_damage(GraftMetadata *metadata)
{
  if (metadata->damage == NULL)
    metadata->damage = metadata->faults->pdata[metadata->faults->len - 1];
}

void
graft_metadata_add_fault(GraftMetadataReader *reader, gboolean is_damage, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  if (reader->metadata->faults->len < MAX_FAULTS)
    g_ptr_array_add(reader->metadata->faults, g_strdup_vprintf(format, arguments));
  va_end(arguments);
  if (is_damage)
    note_damage(reader->metadata);
}

/* "File name" is "file_name". */
char *
graft_column_name_fold(const char *written)
{
  return g_strdelimit(g_strstrip(g_ascii_strdown(written, -1)), " -", '_');
}

json_t *
graft_record_new(json_t *written)
{
  json_t *record = json_object(), *value;
  const char *key;

  json_object_foreach (written, key, value) {
    g_autofree char *name = graft_column_name_fold(key);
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
const json_t *
graft_record_get(const json_t *record, const char *const *names)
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
  for (const char *const *name = graft_caption_columns; *name != NULL; name++) {
    const json_t *value = json_object_get(record, *name);

    if (!is_blank(value) && is_text(value))
      return value;
  }
  return NULL;
}

/* Neither a number nor another image. */
gboolean
graft_text_has_words(const char *text)
{
  return text[strspn(text, "0123456789+-.,: \t")] != '\0' && !graft_is_media_name(text);
}

static gboolean
is_absolute_anywhere(const char *name)
{
  return name[0] == '/' || name[0] == '\\' || (g_ascii_isalpha(name[0]) && name[1] == ':');
}

/* Tables are written on Windows, from another working folder, or before the images moved. So a
 * path that does not lead into the table's folder is tried there without its first parts. */
static char *
locate(const GraftMetadataReader *reader, const char *written)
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

static void
add_references(const GraftMetadataReader *reader, const json_t *value, GStrvBuilder *references)
{
  for (gsize i = 0; i < MAX(json_array_size(value), 1); i++) {
    const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
    g_autofree char *path =
      graft_json_is_path(item) ? locate(reader, json_string_value(item)) : NULL;

    if (path != NULL)
      g_strv_builder_add(references, path);
  }
}

static GStrv
read_references(const GraftMetadataReader *reader, const json_t *record)
{
  g_autoptr(GStrvBuilder) references = g_strv_builder_new();

  add_references(reader, graft_record_get(record, reference_columns), references);
  for (int number = 0; number <= MAX_REFERENCE_NUMBER; number++) {
    char plain[32], padded[32];

    g_snprintf(plain, sizeof plain, "control_path_%d", number);
    g_snprintf(padded, sizeof padded, "control_path_%04d", number);
    add_references(reader, graft_record_get(record, (const char *[]){plain, padded, NULL}),
                   references);
  }
  return g_strv_builder_end(references);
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
void
graft_record_append_caption(GString *caption, const json_t *record)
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
note_other_columns(GraftMetadataReader *reader, json_t *record)
{
  const char *key;
  json_t *value;

  json_object_foreach (record, key, value) {
    const char *text = json_string_value(json_is_array(value) ? json_array_get(value, 0) : value);

    if (text != NULL && graft_text_has_words(text) && !g_strv_contains(graft_image_columns, key) &&
        g_hash_table_size(reader->others) < GRAFT_MAX_COLUMNS)
      g_hash_table_add(reader->others, g_strdup(key));
  }
}

void
graft_metadata_add_row(GraftMetadataReader *reader, json_t *record, int line)
{
  if (reader->column != NULL && json_object_get(record, reader->column) != NULL)
    json_object_set(record, g_str_has_suffix(reader->column, "tags") ? "tags" : "text",
                    json_object_get(record, reader->column));

  const json_t *name = graft_record_get(record, graft_image_columns);
  const json_t *caption = graft_record_get(record, graft_caption_columns);
  const json_t *mask = graft_record_get(record, mask_columns);

  if (!graft_json_is_path(name)) {
    if (line > 0)
      graft_metadata_add_fault(
        reader, FALSE, _("Line %d is left out, because it has no “file_name” or “image_path”"),
        line);
    else if (reader->metadata->faults->len == 0)
      graft_metadata_add_fault(reader, FALSE,
                               _("Entries without a “file_name” or “image_path” are left out"));
    if (get_caption(record) != NULL)
      note_damage(reader->metadata);
    return;
  }

  const char *written = json_string_value(name);
  g_autofree char *image = locate(reader, written);
  g_autofree char *key = graft_path_key(image);
  GraftMetadataRow *row = g_hash_table_lookup(reader->by_image, key);

  if (row == NULL) {
    row = g_atomic_rc_box_new(GraftMetadataRow);
    *row =
      (GraftMetadataRow){g_strdup(reader->path),
                         line,
                         g_steal_pointer(&image),
                         is_absolute_anywhere(written) || strpbrk(written, "/\\") == NULL,
                         g_string_new(NULL),
                         read_references(reader, record),
                         graft_json_is_path(mask) ? locate(reader, json_string_value(mask)) : NULL};
    g_ptr_array_add(reader->metadata->rows, row);
    g_hash_table_insert(reader->by_image, g_steal_pointer(&key), row);
  }
  graft_record_append_caption(row->caption, record);
  reader->has_captions |= row->caption->len > 0;
  reader->names_images |= graft_metadata_row_names_image(row);
  if (!reader->has_captions)
    note_other_columns(reader, record);
  if (!is_blank(caption) && get_caption(record) == NULL) {
    graft_metadata_add_fault(reader,
                             graft_metadata_row_names_image(row) || !json_is_number(caption),
                             _("The caption of “%s” is not a text or a list of texts"), written);
  }
  reader->says_anything |= caption != NULL || row->references[0] != NULL || row->mask != NULL;
}

/* As sd-scripts has it: under an image's name, and with the tags after the caption. */
void
graft_metadata_add_member(GraftMetadataReader *reader, const char *name, json_t *value)
{
  g_autoptr(json_t) record =
    json_is_object(value) ? graft_record_new(value) : json_pack("{s:O}", "text", value);
  const json_t *caption = graft_record_get(record, graft_caption_columns);
  const json_t *tags = json_object_get(record, "tags");

  if (json_is_string(caption) && caption != tags && !is_blank(tags)) {
    g_autoptr(GString) both = g_string_new(NULL);

    append_texts(both, caption, "");
    append_texts(both, tags, ", ");
    json_object_set_new(record, "text", json_string(both->str));
  }
  if (graft_record_get(record, graft_image_columns) == NULL)
    json_object_set_new(record, "file_name", json_string(name));
  graft_metadata_add_row(reader, record, 0);
}

gboolean
graft_metadata_row_names_image(const GraftMetadataRow *row)
{
  return graft_is_media_name(row->image);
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
  g_strfreev(row->references);
  g_free(row->mask);
}

void
graft_metadata_row_unref(GraftMetadataRow *row)
{
  g_atomic_rc_box_release_full(row, row_clear);
}
