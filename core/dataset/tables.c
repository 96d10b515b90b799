/* Finds the tables that cover a folder, and matches their rows with its images. */
#include "base/file.h"
#include "dataset/listing.h"

#define MAX_TABLE_BYTES (256 * GRAFT_MIB)

/* Within one folder, the earlier wins. The last three are the stages of sd-scripts' fine-tuning. */
static const char *const table_names[] = {"metadata.jsonl",  "metadata.csv",   "metadata.json",
                                          "metadata.tsv",    "captions.jsonl", "captions.csv",
                                          "captions.json",   "captions.tsv",   "meta_lat.json",
                                          "meta_clean.json", "meta_cap.json"};

typedef struct {
  char *path, *folder;     /* where its paths start */
  int height;              /* above the chosen folder; 0 within it */
  int depth, rank;         /* of its folder, and of its name */
  GraftMetadata *metadata; /* NULL if it cannot be read */
} Table;

static void
table_clear(gpointer data)
{
  Table *table = data;

  g_free(table->path);
  g_free(table->folder);
  g_clear_pointer(&table->metadata, graft_metadata_free);
}

static int
rank_of(const char *name)
{
  for (int i = 0; i < (int) G_N_ELEMENTS(table_names); i++)
    if (g_ascii_strcasecmp(name, table_names[i]) == 0)
      return i;
  return -1;
}

gboolean
graft_is_table_name(const char *name)
{
  return rank_of(name) >= 0;
}

static void
add_table(GArray *tables, const char *path, int height)
{
  g_autofree char *absolute = graft_path_absolute(path, NULL);
  Table table = {g_strdup(path), g_path_get_dirname(absolute), height,
                 .rank = rank_of(strrchr(absolute, '/') + 1)};

  for (const char *at = absolute; *at != '\0'; at++)
    table.depth += *at == '/';
  g_array_append_val(tables, table);
}

static void
add_tables_in(GArray *tables, const char *folder, int height)
{
  g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);

  for (const char *name; dir != NULL && (name = g_dir_read_name(dir)) != NULL;) {
    g_autofree char *path = graft_is_table_name(name) ? g_build_filename(folder, name, NULL) : NULL;

    if (path != NULL)
      add_table(tables, path, height);
  }
}

static int
nearest_first(const void *a, const void *b)
{
  const Table *first = a, *second = b;
  return first->depth != second->depth ? second->depth - first->depth : first->rank - second->rank;
}

static GArray *
list_tables(const GraftListing *images, GraftFolders folders)
{
  GArray *tables = g_array_new(FALSE, FALSE, sizeof(Table));
  g_autofree char *above = graft_path_absolute(folders.images, NULL);
  int height = 1;

  g_array_set_clear_func(tables, table_clear);
  if (folders.captions != NULL) {
    Table chosen = {g_strdup(folders.captions), g_strdup(above), .depth = G_MAXINT};
    g_array_append_val(tables, chosen);
  }
  for (guint i = 0; i < images->tables->len; i++)
    if (g_strcmp0(images->tables->pdata[i], folders.captions) != 0)
      add_table(tables, images->tables->pdata[i], 0);
  for (char *slash; (slash = strrchr(above, '/')) != NULL; height++) {
    *slash = '\0';
    add_tables_in(tables, slash > above ? above : "/", height);
  }
  g_array_sort(tables, nearest_first);
  return tables;
}

/* A table above the folder may be about other things altogether, so its faults are not reported. */
static void
read_table(Table *table, const char *encoding, GraftListing *images, GraftDataset *dataset)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GBytes) content = graft_file_read(table->path, MAX_TABLE_BYTES, &error);
  g_autofree char *text = content != NULL ? graft_text_decode(content, encoding) : NULL;

  if (text != NULL)
    table->metadata = graft_metadata_parse(text, table->path, table->folder);
  else if (content != NULL)
    g_ptr_array_add(table->height == 0 ? dataset->undecoded : images->undecoded_above,
                    g_strdup(table->path));
  else if (table->height == 0)
    graft_dataset_skip(dataset, table->path, error->message, TRUE)->is_malformed = TRUE;
  for (guint i = 0; text != NULL && table->height == 0 && i < table->metadata->faults->len; i++)
    graft_dataset_skip(dataset, table->path, table->metadata->faults->pdata[i], TRUE)
      ->is_malformed = table->metadata->faults->pdata[i] == table->metadata->damage;
}

/* Rows outlive a conversion to another format, and sd-scripts' have no extension at all. */
static char *
loose_key(const char *path)
{
  g_autofree char *absolute = graft_path_absolute(path, NULL);

  if (graft_is_media_name(absolute))
    *strrchr(absolute, '.') = '\0';
  return graft_name_fold(absolute);
}

/* Takes @key. One that two images have leads to neither. */
static void
insert_unique(GHashTable *index, char *key, GraftListedFile *entry)
{
  g_hash_table_insert(index, key, g_hash_table_contains(index, key) ? NULL : entry);
}

/* By loose keys, which start with a slash, and by their last parts. */
static GHashTable *
index_loosely(const GPtrArray *entries)
{
  GHashTable *index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  for (guint i = 0; i < entries->len; i++) {
    GraftListedFile *entry = entries->pdata[i];
    char *key = loose_key(entry->image->path);

    insert_unique(index, g_path_get_basename(key), entry);
    insert_unique(index, key, entry);
  }
  return index;
}

/* For a row that names no file that exists. */
static gboolean
match_loosely(GraftMetadataRow *row, const Table *table, GHashTable *index)
{
  g_autofree char *key = loose_key(row->image);
  GraftListedFile *entry = g_hash_table_lookup(index, key);

  if (entry == NULL && row->may_match_by_name && table->height <= 1)
    entry = g_hash_table_lookup(index, strrchr(key, '/') + 1);
  if (entry == NULL || g_file_test(row->image, G_FILE_TEST_IS_REGULAR))
    return FALSE;
  if (entry->row != NULL) /* from a nearer table, unless this one names it twice */
    return !g_str_equal(entry->row->file, row->file);
  entry->row = graft_metadata_row_ref(row);
  return TRUE;
}

static void
report_row(const GraftMetadataRow *row, GraftDataset *dataset)
{
  g_autofree char *reason =
    row->line > 0 ? g_strdup_printf(_("Line %d of “%s” names it, but it is not among the images"),
                                    row->line, row->file)
                  : g_strdup_printf(_("“%s” names it, but it is not among the images"), row->file);

  graft_dataset_skip(dataset, row->image, reason, TRUE);
}

typedef struct {
  GraftMetadataRow *row;
  const Table *table;
} Leftover;

/* Gives the rows that name none of the images exactly. */
static GArray *
match_exactly(const GArray *tables, const GPtrArray *entries)
{
  g_autoptr(GHashTable) index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GArray *leftovers = g_array_new(FALSE, FALSE, sizeof(Leftover));

  for (guint i = 0; tables->len > 0 && i < entries->len; i++)
    g_hash_table_insert(index, graft_path_key(((GraftListedFile *) entries->pdata[i])->image->path),
                        entries->pdata[i]);
  for (guint t = 0; t < tables->len; t++) {
    const Table *table = &g_array_index(tables, Table, t);

    for (guint i = 0; table->metadata != NULL && i < table->metadata->rows->len; i++) {
      GraftMetadataRow *row = table->metadata->rows->pdata[i];
      g_autofree char *key = graft_path_key(row->image);
      GraftListedFile *entry = g_hash_table_lookup(index, key);

      if (entry == NULL)
        g_array_append_vals(leftovers, &(Leftover){row, table}, 1);
      else if (entry->row == NULL)
        entry->row = graft_metadata_row_ref(row);
    }
  }
  return leftovers;
}

gboolean
graft_listing_apply_tables(GraftListing *images, GraftFolders folders, GraftDataset *dataset,
                           GError **error)
{
  if (folders.captions != NULL && !g_file_test(folders.captions, G_FILE_TEST_IS_REGULAR))
    return graft_refuse_option(error, "concept",
                               _("There is no file “%s”. Correct the concept’s table of captions."),
                               folders.captions);

  g_autoptr(GArray) tables = list_tables(images, folders);
  for (guint t = 0; t < tables->len; t++)
    read_table(&g_array_index(tables, Table, t), folders.encoding, images, dataset);

  g_autoptr(GArray) leftovers = match_exactly(tables, images->images);
  g_autoptr(GHashTable) index = leftovers->len > 0 ? index_loosely(images->images) : NULL;

  for (guint i = 0; i < leftovers->len; i++) {
    Leftover left = g_array_index(leftovers, Leftover, i);

    if (!match_loosely(left.row, left.table, index) && left.table->height == 0)
      report_row(left.row, dataset);
  }
  return TRUE;
}
