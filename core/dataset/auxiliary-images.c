/* Keeps masks and reference images that lie among the others from being trained on. */
#include "base/file.h"
#include "dataset/listing.h"

static const char *const mask_folders[] = {"mask", "masks", NULL};
static const char *const reference_folders[] = {
  "control",      "controls",          "control_images",      "control1", "control2", "control3",
  "conditioning", "conditioning_data", "conditioning_images", NULL};

static GHashTable *
path_set_new(void)
{
  return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

/* In one pass, where removing them one by one would take quadratic time. */
static void
drop_auxiliary(GraftListing *images)
{
  gsize count = 0;
  g_autofree GraftListedFile **entries =
    (GraftListedFile **) g_ptr_array_steal(images->images, &count);

  for (gsize i = 0; i < count; i++) {
    if (entries[i]->is_auxiliary)
      graft_listed_file_free(entries[i]);
    else
      g_ptr_array_add(images->images, entries[i]);
  }
}

void
graft_listing_drop_named_auxiliary(GraftListing *images, GraftFolders folders,
                                   GraftDataset *dataset)
{
  g_autoptr(GHashTable) references = path_set_new(), masks = path_set_new();
  gboolean told = folders.references != NULL;

  for (guint i = 0; i < images->images->len; i++) {
    const GraftMetadataRow *row = ((const GraftListedFile *) images->images->pdata[i])->row;

    if (row == NULL)
      continue;
    for (char **reference = row->references; *reference != NULL; reference++)
      g_hash_table_add(references, graft_path_key(*reference));
    if (row->mask != NULL)
      g_hash_table_add(masks, graft_path_key(row->mask));
  }

  /* In a chain of edits, one row's reference is another row's image. */
  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *entry = images->images->pdata[i];
    g_autofree char *key = entry->row == NULL ? graft_path_key(entry->image->path) : NULL;
    gboolean reference = key != NULL && g_hash_table_contains(references, key);

    entry->is_auxiliary = reference || (key != NULL && g_hash_table_contains(masks, key));
    if (reference && folders.references == NULL) {
      graft_dataset_skip(dataset, entry->image->path,
                         _("It is a reference image. To train an edit, set --reference-images to "
                           "the same folder as --images."),
                         !told);
      told = TRUE;
    }
  }
  drop_auxiliary(images);
}

/* The outermost folder in @name that is called like one of masks or references; or NULL. */
static char *
suspect_folder(const char *name, gboolean *of_masks)
{
  for (const char *at = name, *slash; (slash = strchr(at, '/')) != NULL; at = slash + 1) {
    g_autofree char *part = g_ascii_strdown(at, slash - at);

    *of_masks = g_strv_contains(mask_folders, part);
    if (*of_masks || g_strv_contains(reference_folders, part))
      return g_strndup(name, slash - name);
  }
  return NULL;
}

/* Has @entry the name of one of @stems, perhaps with an ending such as "_0" or "_mask"? */
static gboolean
has_known_stem(const GraftListedFile *entry, GHashTable *stems)
{
  g_autofree char *stem = g_path_get_basename(entry->stem);
  char *ending = strrchr(stem, '_');

  if (ending != NULL && !g_hash_table_contains(stems, stem))
    *ending = '\0';
  return g_hash_table_contains(stems, stem);
}

/* The name alone proves nothing: people do photograph masks. */
void
graft_listing_drop_auxiliary_folders(GraftListing *images, const char *folder,
                                     GraftDataset *dataset)
{
  GraftListedFile **entries = (GraftListedFile **) images->images->pdata;
  guint count = images->images->len;
  g_autoptr(GHashTable) stems = path_set_new();
  gboolean of_masks = FALSE;

  for (guint i = 0; i < count; i++) {
    g_autofree char *suspect = suspect_folder(entries[i]->name, &of_masks);

    if (suspect == NULL)
      g_hash_table_add(stems, g_path_get_basename(entries[i]->stem));
  }
  for (guint start = 0, end; start < count; start = MAX(end, start + 1)) {
    g_autofree char *suspect = suspect_folder(entries[start]->name, &of_masks);
    g_autofree char *prefix = suspect != NULL ? g_strconcat(suspect, "/", NULL) : NULL;
    guint known = 0;

    for (end = start; prefix != NULL && end < count && g_str_has_prefix(entries[end]->name, prefix);
         end++)
      known += entries[end]->row == NULL && has_known_stem(entries[end], stems);
    if (2 * known <= end - start)
      continue;

    g_autofree char *path = g_build_filename(folder, suspect, NULL);
    graft_dataset_skip(
      dataset, path,
      of_masks
        ? _("It seems to hold masks. Set --masks to it, or rename it to train on its images.")
        : _("It seems to hold reference images. Set --reference-images to it, or rename it to "
            "train on its images."),
      TRUE);
    for (guint i = start; i < end; i++)
      entries[i]->is_auxiliary = TRUE;
  }
  drop_auxiliary(images);
}
