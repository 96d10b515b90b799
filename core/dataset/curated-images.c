/* Matches the images of a scan with their exclusions, crops and trims. */
#include "dataset/listing.h"

#include "base/array.h"
#include "base/file.h"

typedef struct {
  GraftDataset *dataset;
  GHashTable *by_path; /* all images, with their names as an entry has them */
  GHashTable *matched; /* a set of those that have an entry */
} Matching;

/* An entry that no image of its name has taken. */
typedef struct {
  const GraftCurationEntry *entry;
  const char *folder;
  char *origin;             /* NULL once another image has taken the entry */
  GraftImageFile *namesake; /* which has its name but other content; or NULL */
} Orphan;

static void
orphan_clear(gpointer orphan)
{
  g_free(((Orphan *) orphan)->origin);
}

static gboolean
assign(Matching *matching, GraftImageFile *image, GraftCuration curation, const char *folder,
       GError **error)
{
  GraftRect crop = curation.crop;

  if (crop.left + crop.width > image->size.width || crop.top + crop.height > image->size.height ||
      (image->video != NULL &&
       curation.trim.first + curation.trim.count > image->video->n_frames)) {
    g_autofree char *file = graft_curation_find(folder);

    return graft_refuse(
      error, _("The crop or trim in “%s” does not lie within “%s”. Repair or remove its entry."),
      file != NULL ? file : folder, image->path);
  }
  image->curation = curation;
  g_hash_table_add(matching->matched, image);
  return TRUE;
}

static gboolean
match_by_name(Matching *matching, const char *folder, const GArray *entries, GArray *orphans,
              GError **error)
{
  for (guint i = 0; i < entries->len; i++) {
    const GraftCurationEntry *entry = &g_array_index(entries, GraftCurationEntry, i);
    g_autofree char *path = g_build_filename(folder, entry->name, NULL);
    g_autofree char *key = g_utf8_make_valid(path, -1);
    GraftImageFile *image = g_hash_table_lookup(matching->by_path, key);

    if (image != NULL && graft_digest_equal(image->id, entry->id)) {
      if (!assign(matching, image, entry->curation, folder, error))
        return FALSE;
    } else if (image != NULL || !g_file_test(path, G_FILE_TEST_EXISTS)) {
      g_array_append_vals(orphans, &(Orphan){entry, folder, g_steal_pointer(&path), image}, 1);
    }
  }
  return TRUE;
}

static gboolean
is_same_folder(const void *a, const void *b)
{
  return graft_path_is_same(a, b);
}

/* Those from the listing's own folders are among @orphans already. */
static void
add_strays(const GraftListing *images, const GArray *strays, const GraftDataset *dataset,
           GArray *orphans)
{
  g_autoptr(GHashTable) ids = g_hash_table_new(graft_digest_hash, graft_digest_key_equal);

  GRAFT_FOR_EACH (GraftImageFile, image, dataset->images)
    g_hash_table_add(ids, &image->id);
  GRAFT_FOR_ELEMENTS (const GraftStray, stray, strays) {
    if (!g_hash_table_contains(ids, &stray->entry.id) ||
        g_ptr_array_find_with_equal_func(images->curated, stray->folder, is_same_folder, NULL))
      continue;

    char *origin = g_build_filename(stray->folder, stray->entry.name, NULL);
    g_array_append_vals(orphans, &(Orphan){&stray->entry, stray->folder, origin, NULL}, 1);
  }
}

/* If one of two copies is left, it is to be the one that is trained on. */
static int
included_first(const void *a, const void *b)
{
  return ((const Orphan *) a)->entry->curation.is_excluded -
         ((const Orphan *) b)->entry->curation.is_excluded;
}

static gboolean
match_by_content(Matching *matching, GArray *orphans, GError **error)
{
  const GPtrArray *images = matching->dataset->images;
  g_autoptr(GHashTable) waiting = g_hash_table_new_full(graft_digest_hash, graft_digest_key_equal,
                                                        NULL, (GDestroyNotify) g_queue_free);

  g_array_sort(orphans, included_first);
  for (guint i = 0; i < orphans->len; i++) {
    Orphan *orphan = &g_array_index(orphans, Orphan, i);

    if (!g_hash_table_contains(waiting, &orphan->entry->id))
      g_hash_table_insert(waiting, (gpointer) &orphan->entry->id, g_queue_new());
    g_queue_push_tail(g_hash_table_lookup(waiting, &orphan->entry->id), orphan);
  }
  for (guint i = 0; i < images->len; i++) {
    GraftImageFile *image = images->pdata[i];
    GQueue *queue = g_hash_table_lookup(waiting, &image->id);
    Orphan *orphan = queue != NULL && !g_hash_table_contains(matching->matched, image)
                       ? g_queue_pop_head(queue)
                       : NULL;

    if (orphan == NULL)
      continue;
    if (!assign(matching, image, orphan->entry->curation, orphan->folder, error))
      return FALSE;
    image->curation_origin = g_steal_pointer(&orphan->origin);
  }
  return TRUE;
}

static void
find_lost_entries(const Matching *matching, const GArray *orphans)
{
  GRAFT_FOR_ELEMENTS (const Orphan, orphan, orphans)
    if (orphan->origin != NULL && orphan->namesake != NULL &&
        !graft_curation_is_plain(orphan->entry->curation) &&
        !g_hash_table_contains(matching->matched, orphan->namesake))
      orphan->namesake->has_lost_curation = TRUE;
}

static void
set_aside_excluded(GraftDataset *dataset)
{
  gsize count = 0;
  g_autofree GraftImageFile **images =
    (GraftImageFile **) g_ptr_array_steal(dataset->images, &count);

  for (gsize i = 0; i < count; i++) {
    gboolean is_excluded = images[i]->curation.is_excluded;

    g_ptr_array_add(is_excluded ? dataset->excluded : dataset->images, images[i]);
    if (is_excluded)
      graft_dataset_skip(dataset, images[i]->path, _("It is excluded"), FALSE);
  }
}

gboolean
graft_listing_apply_curation(const GraftListing *images, const GArray *strays,
                             GraftDataset *dataset, GError **error)
{
  g_autoptr(GHashTable) by_path = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) matched = g_hash_table_new(NULL, NULL);
  g_autoptr(GPtrArray) read = g_ptr_array_new_with_free_func((GDestroyNotify) g_array_unref);
  g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(Orphan));
  Matching matching = {dataset, by_path, matched};

  g_array_set_clear_func(orphans, orphan_clear);
  for (guint i = 0; i < dataset->images->len; i++) {
    GraftImageFile *image = dataset->images->pdata[i];

    g_hash_table_insert(by_path, g_utf8_make_valid(image->path, -1), image);
  }
  GRAFT_FOR_EACH (const char, folder, images->curated) {
    GArray *entries = graft_curation_read(folder, error);

    if (entries == NULL)
      return FALSE;
    g_ptr_array_add(read, entries);
    if (!match_by_name(&matching, folder, entries, orphans, error))
      return FALSE;
  }
  if (strays != NULL)
    add_strays(images, strays, dataset, orphans);
  if (!match_by_content(&matching, orphans, error))
    return FALSE;
  find_lost_entries(&matching, orphans);
  set_aside_excluded(dataset);
  return TRUE;
}
