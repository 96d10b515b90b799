/* Matches images with the files that hold their captions, and reads those. */
#include "base/file.h"
#include "dataset/caption.h"
#include "dataset/listing.h"

#define MAX_JSON_BYTES GRAFT_MIB
#define MAX_STRAY_TABLE_BYTES (64 * GRAFT_MIB)

#define READ_EXTENSIONS "txt caption"
#define OTHER_EXTENSIONS "tags cap captions wd14 text md rtf doc docx" /* which are only named */
#define TABLE_EXTENSIONS "json jsonl csv tsv xlsx"

typedef struct {
  GraftDataset *dataset;
  const char *encoding;
  GHashTable *exact;  /* the listing's texts, by path */
  GHashTable *folded; /* those that no image has by its exact name, by graft_name_fold() */
  GHashTable *owners; /* the first image to have each, by graft_path_key() */
} Matching;

gboolean
graft_is_sidecar_name(const char *name)
{
  return graft_has_extension(name, READ_EXTENSIONS " " OTHER_EXTENSIONS " " TABLE_EXTENSIONS);
}

static char *
without_extension(const char *path)
{
  return g_strndup(path, strrchr(path, '.') - path);
}

/* photo.txt is the rule. Some taggers keep the image's extension, which tells photo.jpg from
 * photo.png. */
static const char *
look_up(GHashTable *texts, const char *image, const char *const *endings)
{
  g_autofree char *stem = without_extension(image);
  const char *found = NULL;

  for (int i = 0; found == NULL && endings[i / 2] != NULL; i++) {
    g_autofree char *path = g_strconcat(i % 2 == 0 ? image : stem, endings[i / 2], NULL);
    found = g_hash_table_lookup(texts, path);
  }
  return found;
}

static const char *
look_up_folded(const Matching *matching, const char *image, const char *const *endings)
{
  g_autofree char *folded = graft_name_fold(image);
  return look_up(matching->folded, folded, endings);
}

/* captions/photo.txt, for a photo.jpg that lies beside that folder or in images/. */
static char *
look_in_caption_folder(const char *image)
{
  static const char *const of_images[] = {"images", "image", "imgs", "img", "videos", NULL};
  static const char *const of_captions[] = {"captions", "caption", "texts", "prompts", NULL};
  g_autofree char *absolute = graft_path_absolute(image, NULL);
  g_autofree char *name = without_extension(strrchr(absolute, '/') + 1);
  g_autofree char *folder = g_path_get_dirname(absolute), *last = g_path_get_basename(folder);
  g_autofree char *root =
    g_strv_contains(of_images, last) ? g_path_get_dirname(folder) : g_strdup(folder);

  for (const char *const *within = of_captions; *within != NULL; within++) {
    g_autofree char *path = g_strdup_printf("%s/%s/%s.txt", root, *within, name);

    if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
      return g_steal_pointer(&path);
  }
  return NULL;
}

static gboolean
is_used(const Matching *matching, const char *path)
{
  g_autofree char *key = graft_path_key(path);
  return g_hash_table_contains(matching->owners, key);
}

static void
use(Matching *matching, const char *path, GraftImageFile *image)
{
  g_autofree char *key = graft_path_key(path);
  GraftImageFile *owner = g_hash_table_lookup(matching->owners, key);

  if (owner != NULL)
    owner->shares_caption = image->shares_caption = TRUE;
  else
    g_hash_table_insert(matching->owners, g_steal_pointer(&key), image);
}

static char *
read_text(Matching *matching, const char *path, gsize limit, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, limit, error);
  char *text = content != NULL ? graft_text_decode(content, matching->encoding) : NULL;

  if (content != NULL && text == NULL) {
    GPtrArray *known = matching->dataset->undecoded;

    if (known->len == 0 || !g_str_equal(known->pdata[known->len - 1], path)) /* it may be shared */
      g_ptr_array_add(known, g_strdup(path));
    return graft_refuse_null(error, _("The encoding of “%s” is not known"), path);
  }
  return text != NULL ? g_strstrip(text) : NULL;
}

static char *
within_limit(const char *caption, const char *path, int line, GError **error)
{
  if (strlen(caption) <= GRAFT_MAX_TEXT_BYTES)
    return g_strdup(caption);
  if (line > 0)
    return graft_refuse_null(
      error, _("Its caption on line %d of “%s” has more than %d bytes. Shorten it."), line, path,
      GRAFT_MAX_TEXT_BYTES);
  return graft_refuse_null(error, _("Its caption in “%s” has more than %d bytes. Shorten it."),
                           path, GRAFT_MAX_TEXT_BYTES);
}

static const char *
look_up_json(const Matching *matching, const char *image)
{
  static const char *const endings[] = {".json", NULL};
  const char *path = look_up(matching->exact, image, endings);

  return path != NULL ? path : look_up_folded(matching, image, endings);
}

/* One that gives no caption stays unused, and is reported with the others. */
static char *
read_json(Matching *matching, const char *path, GraftImageFile *image, GError **error)
{
  g_autoptr(GError) cause = NULL;
  g_autofree char *text = read_text(matching, path, MAX_JSON_BYTES, NULL);
  g_autofree char *caption =
    text != NULL && *text != '\0' ? graft_metadata_parse_caption(text, path, &cause) : NULL;

  if (cause != NULL)
    graft_dataset_skip(matching->dataset, path, cause->message, TRUE)->is_malformed = TRUE;
  image->is_from_json = caption != NULL && *caption != '\0';
  if (cause != NULL || image->is_from_json)
    use(matching, path, image);
  return within_limit(caption != NULL ? caption : "", path, 0, error);
}

/* A text file wins even if it is empty, so that an edit can overrule what a table says. */
static char *
read_caption(Matching *matching, const GraftListedFile *entry, GError **error)
{
  static const char *const endings[] = {".txt", ".caption", ".txt.txt", NULL};
  GraftImageFile *image = entry->image;
  const GraftMetadataRow *row =
    entry->row != NULL && entry->row->caption->len > 0 ? entry->row : NULL;
  gboolean is_used_already = image->caption_file != NULL;

  if (image->caption_file == NULL)
    image->caption_file = g_strdup(look_up_folded(matching, image->path, endings));
  if (image->caption_file == NULL && row == NULL)
    image->caption_file = look_in_caption_folder(image->path);
  if (image->caption_file != NULL) {
    char *text = read_text(matching, image->caption_file, GRAFT_MAX_TEXT_BYTES, error);

    if (!is_used_already)
      use(matching, image->caption_file, image);
    return text;
  }

  g_autofree char *stem = without_extension(image->path);
  const char *json = look_up_json(matching, image->path);

  image->caption_file = g_strconcat(stem, ".txt", NULL);
  if (row != NULL)
    return within_limit(row->caption->str, row->file, row->line, error);
  return json != NULL ? read_json(matching, json, image, error) : g_strdup("");
}

/* These come first, so that where IMG.png and img.png both exist, img.txt is only the second's. */
static void
match_exact_names(Matching *matching, const GraftListing *images)
{
  static const char *const endings[] = {".txt", ".TXT", ".caption", ".CAPTION", NULL};

  for (guint i = 0; i < images->texts->len; i++)
    g_hash_table_add(matching->exact, images->texts->pdata[i]);
  for (guint i = 0; i < images->images->len; i++) {
    GraftImageFile *image = ((GraftListedFile *) images->images->pdata[i])->image;

    image->caption_file = g_strdup(look_up(matching->exact, image->path, endings));
    if (image->caption_file != NULL)
      use(matching, image->caption_file, image);
  }
  for (guint i = images->texts->len; i-- > 0;)
    if (!is_used(matching, images->texts->pdata[i]))
      g_hash_table_insert(matching->folded, graft_name_fold(images->texts->pdata[i]),
                          images->texts->pdata[i]);
}

static gboolean
name_matches(const char *path, const char *pattern)
{
  g_autofree char *name = g_path_get_basename(path);
  return g_regex_match_simple(pattern, name, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

/* Tools write one caption to several files, and JSON files that are about other things. */
static gboolean
has_another_caption(const Matching *matching, const char *path, const char *caption)
{
  g_autofree char *text = graft_file_read_text_as(path, MAX_JSON_BYTES, matching->encoding, NULL);

  if (!graft_has_extension(path, "json"))
    return text == NULL || (*g_strstrip(text) != '\0' && !g_str_equal(text, caption));

  g_autofree char *other = text != NULL ? graft_metadata_parse_caption(text, path, NULL) : NULL;
  return other != NULL && *other != '\0' && !g_str_equal(other, caption);
}

/* Is this table of another name one of captions? A run's list of its images only looks so. */
static gboolean
lists_captions(const Matching *matching, const char *path)
{
  if (name_matches(path, "meta|caption|prompt|^train|\\.jsonl$"))
    return TRUE;

  g_autofree char *text =
    graft_file_read_text_as(path, MAX_STRAY_TABLE_BYTES, matching->encoding, NULL);
  if (text == NULL ||
      (name_matches(path, "^pictures\\.json$") && g_str_has_prefix(text, "{\"version\":")))
    return FALSE;

  g_autofree char *absolute = graft_path_absolute(path, NULL);
  g_autofree char *folder = g_path_get_dirname(absolute);
  g_autoptr(GraftMetadata) table = graft_metadata_parse(text, path, folder);

  for (guint i = 0; i < table->rows->len; i++) {
    const GraftMetadataRow *row = table->rows->pdata[i];

    if (row->caption->len > 0 && graft_metadata_row_names_image(row))
      return TRUE;
  }
  return FALSE;
}

/* @namesake is the image that has its name, or NULL. */
static void
report_unused(const Matching *matching, const char *path, const GraftImageFile *namesake)
{
  const char *own = namesake != NULL && namesake->own_caption != NULL ? namesake->own_caption : "";
  const char *reason = _("It is not an image");
  gboolean is_caption = FALSE;

  if (graft_has_extension(path, READ_EXTENSIONS)) {
    reason =
      namesake != NULL ? _("Its image has another caption file") : _("No image has its name");
    is_caption = namesake != NULL ? has_another_caption(matching, path, own)
                                  : !name_matches(path, "^(readme|licen[cs]e|copying|notes?\\.)");
  } else if (namesake != NULL && graft_has_extension(path, "json")) {
    reason = *own != '\0' ? _("Its image has another caption")
                          : _("It is not JSON with a “caption” or “text”");
    is_caption = *own == '\0' || has_another_caption(matching, path, own);
  } else if (graft_has_extension(path, TABLE_EXTENSIONS)) {
    is_caption = lists_captions(matching, path);
    if (is_caption)
      reason = _("A table of captions must be called “metadata” or “captions”, or be given as "
                 "--concept \"DIR | captions=FILE\"");
  } else if (namesake != NULL) {
    reason = _("A caption file must end in .txt, .caption or .json");
    is_caption = TRUE;
  }
  graft_dataset_skip(matching->dataset, path, reason, FALSE)->is_caption = is_caption;
}

static void
report_all_unused(const Matching *matching, const GraftListing *images)
{
  g_autoptr(GHashTable) by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  for (guint i = 0; g_hash_table_size(matching->folded) > 0 && i < images->images->len; i++) {
    GraftImageFile *image = ((GraftListedFile *) images->images->pdata[i])->image;
    char *folded = graft_name_fold(image->path);
    g_autofree char *separate = look_in_caption_folder(image->path);

    if (separate != NULL)
      g_hash_table_insert(by_name, graft_path_key(separate), image);
    g_hash_table_insert(by_name, without_extension(folded), image);
    g_hash_table_insert(by_name, folded, image);
  }
  for (guint i = 0; i < images->texts->len; i++) {
    const char *path = images->texts->pdata[i];
    g_autofree char *folded = graft_name_fold(path), *stem = without_extension(folded);
    g_autofree char *key = graft_path_key(path);

    if (!is_used(matching, path))
      report_unused(matching, path,
                    g_hash_table_lookup(by_name, g_hash_table_contains(by_name, key) ? key : stem));
  }
}

void
graft_listing_read_captions(GraftListing *images, GraftFolders folders, GraftDataset *dataset)
{
  g_autoptr(GHashTable) exact = g_hash_table_new(g_str_hash, g_str_equal);
  g_autoptr(GHashTable) folded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) owners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  Matching matching = {dataset, folders.encoding, exact, folded, owners};
  gboolean lacks_any = FALSE;

  dataset->encoding = folders.encoding;
  if (folders.captions != NULL)
    g_hash_table_insert(owners, graft_path_key(folders.captions), NULL);
  match_exact_names(&matching, images);
  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *entry = images->images->pdata[i];
    g_autoptr(GError) error = NULL;

    entry->image->own_caption = read_caption(&matching, entry, &error);
    entry->fault = error != NULL ? g_strdup(error->message) : NULL;
    lacks_any |= g_strcmp0(entry->image->own_caption, "") == 0;
  }
  for (guint i = 0; lacks_any && i < images->undecoded_above->len; i++)
    g_ptr_array_add(dataset->undecoded, g_strdup(images->undecoded_above->pdata[i]));
  report_all_unused(&matching, images);
}
