/* Matches images with their masks. */
#include "dataset/listing.h"

/* How many images have each stem, with @is_bare leaving aside the folders that they are in. */
static GHashTable *
count_stems(const GPtrArray *entries, gboolean is_bare)
{
  GHashTable *counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  for (guint i = 0; i < entries->len; i++) {
    const char *stem = ((GraftListedFile *) entries->pdata[i])->stem;
    char *key = is_bare ? g_path_get_basename(stem) : g_strdup(stem);
    guint count = GPOINTER_TO_UINT(g_hash_table_lookup(counts, key));

    g_hash_table_insert(counts, key, GUINT_TO_POINTER(count + 1));
  }
  return counts;
}

static GraftListedFile *
look_up(GHashTable *masks, const char *stem)
{
  static const char *const endings[] = {"", GRAFT_MASK_LABEL, "_mask", "-mask"};
  GraftListedFile *mask = NULL;

  for (gsize i = 0; mask == NULL && i < G_N_ELEMENTS(endings); i++) {
    g_autofree char *name = g_strconcat(stem, endings[i], NULL);
    mask = g_hash_table_lookup(masks, name);
  }
  return mask;
}

/* At the image's own place; or at the top, where sd-scripts has them, if that is unambiguous. */
static GraftListedFile *
find_in_folder(const GraftListedFile *entry, GHashTable *masks, GHashTable *bare_stems)
{
  g_autofree char *bare = g_path_get_basename(entry->stem);
  GraftListedFile *mask = g_hash_table_lookup(masks, entry->name);

  if (mask == NULL)
    mask = look_up(masks, entry->stem);
  if (mask == NULL && GPOINTER_TO_UINT(g_hash_table_lookup(bare_stems, bare)) == 1)
    mask = look_up(masks, bare);
  return mask;
}

/* One that would be found for this image alone. @folder is that of the masks, or NULL. */
static char *
name_new_mask(const GraftListedFile *entry, const char *folder, GHashTable *stems)
{
  gboolean is_shared = GPOINTER_TO_UINT(g_hash_table_lookup(stems, entry->stem)) > 1;

  if (folder != NULL)
    return g_strconcat(folder, "/", is_shared ? entry->name : entry->stem, ".png", NULL);
  return is_shared ? NULL
                   : g_strdup_printf("%.*s%s" GRAFT_MASK_LABEL ".png",
                                     (int) (entry->name - entry->image->path), entry->image->path,
                                     entry->stem);
}

void
graft_listing_add_masks(GraftListing *images, GraftListing *masks, const char *mask_folder,
                        GraftDataset *dataset)
{
  g_autoptr(GPtrArray) candidates = g_ptr_array_new();

  if (masks != NULL) {
    g_ptr_array_extend(candidates, masks->images, NULL, NULL);
    g_ptr_array_extend(candidates, masks->labels, NULL, NULL);
  }

  g_autoptr(GHashTable) index = graft_listing_index(candidates);
  g_autoptr(GHashTable) labels = graft_listing_index(images->labels);
  g_autoptr(GHashTable) bare_stems = masks != NULL ? count_stems(images->images, TRUE) : NULL;
  g_autoptr(GHashTable) stems = count_stems(images->images, FALSE);

  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *entry = images->images->pdata[i];
    GraftListedFile *mask = masks != NULL ? find_in_folder(entry, index, bare_stems) : NULL;
    const char *path = entry->row != NULL ? entry->row->mask : NULL;

    if (mask == NULL && path == NULL)
      mask = graft_listed_file_label(entry, labels, GRAFT_MASK_LABEL);
    if (mask != NULL) {
      mask->is_auxiliary = TRUE;
      path = mask->image->path;
    }
    if (path != NULL) {
      entry->image->mask = graft_image_file_new(path);
      entry->image->mask->is_mask = TRUE;
    }
    entry->image->mask_file = path != NULL
                                ? g_strdup(path)
                                : name_new_mask(entry, masks != NULL ? mask_folder : NULL, stems);
  }
  for (guint i = 0; i < candidates->len; i++) {
    const GraftListedFile *mask = candidates->pdata[i];

    if (!mask->is_auxiliary)
      graft_dataset_skip(dataset, mask->image->path, _("No image has this mask’s name"), FALSE);
  }
}
