/* Masks the items of a dataset store with DINOv2. */
#include "job/dataset-work.h"

#include "vision/segment.h"

typedef struct {
  GHashTable *peers; /* all images of each concept, which its subject is found in */
  GArray *serials;   /* of each item's mask at first */
} Masking;

typedef struct {
  GraftEmbedder *embedder;
  GHashTable *subjects; /* by concept */
} Masker;

static void
masking_free(gpointer data)
{
  Masking *masking = data;

  g_hash_table_unref(masking->peers);
  g_array_unref(masking->serials);
  g_free(masking);
}

static gpointer
make_mask(GraftDatasetWork *work, guint index, gpointer tool, GError **error)
{
  const Masking *masking = work->data;
  Masker *masker = tool;
  char *concept = work->concepts->pdata[index];
  GraftSubject *subject = g_hash_table_lookup(masker->subjects, concept);

  if (subject == NULL) {
    subject = graft_subject_find(masker->embedder, g_hash_table_lookup(masking->peers, concept),
                                 &work->progress, error);
    if (subject == NULL)
      return NULL;
    g_hash_table_insert(masker->subjects, concept, subject);
  }

  g_autoptr(GraftMask) mask =
    graft_subject_outline(subject, masker->embedder, work->files->pdata[index], error);
  return mask != NULL ? graft_mask_version_new(mask) : NULL;
}

static gboolean
run_masking(GraftDatasetWork *work, GError **error)
{
  if (work->files->len == 0)
    return TRUE;

  g_autoptr(GraftEmbedder) embedder =
    graft_embedder_open(NULL, work->options, &work->progress, error);
  g_autoptr(GHashTable) subjects =
    g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify) graft_subject_free);

  return embedder != NULL && graft_dataset_work_for_each(work, GRAFT_PHASE_MASKING, make_mask,
                                                         &(Masker){embedder, subjects}, error);
}

/* What the user has painted meanwhile stays. */
static gboolean
apply_mask(GraftDatasetWork *work, guint index, gpointer version)
{
  GraftDatasetItem *item = work->items->pdata[index];

  return item->mask_serial == g_array_index(((const Masking *) work->data)->serials, int, index) &&
         graft_dataset_store_set_mask(work->dataset, work->edit, item, version);
}

static char *
summarise_masking(guint count)
{
  return count > 0
           ? g_strdup_printf(ngettext("%u mask was made.", "%u masks were made.", count), count)
           : g_strdup(_("No mask was made. Videos, and images that have a mask, are left out."));
}

static GHashTable *
list_peers(const GraftDatasetStore *dataset)
{
  GHashTable *peers =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) g_ptr_array_unref);

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    const GraftDatasetItem *item = graft_dataset_store_item(dataset, i);
    g_autofree char *concept = graft_dataset_item_concept(item);

    if (!g_hash_table_contains(peers, concept))
      g_hash_table_insert(peers, g_strdup(concept),
                          g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_file_free));
    if (graft_dataset_item_is_included(item) && item->video == NULL)
      g_ptr_array_add(g_hash_table_lookup(peers, concept), graft_dataset_item_to_file(item));
  }
  return peers;
}

const char *
graft_dataset_item_why_no_mask(const GraftDatasetItem *item)
{
  if (graft_dataset_item_takes_mask(item))
    return NULL;
  if (item->is_regularisation)
    return _("Regularisation images have no masks.");
  if (item->mask_file != NULL)
    return _("Only a mask that is a PNG file can be edited.");
  return _("Another image has the same name, and would share its mask. Rename one of them.");
}

static const char *
find_obstacle(const GraftDatasetItem *item)
{
  return item->video != NULL ? _("Videos are not masked automatically")
                             : graft_dataset_item_why_no_mask(item);
}

void
graft_dataset_mask(GraftDatasetStore *dataset, const GPtrArray *items, gboolean overwrites,
                   const GraftOptions *options)
{
  static const GraftDatasetWorkKind kind = {
    summarise_masking, run_masking,     apply_mask, (GDestroyNotify) graft_mask_version_unref,
    masking_free,      .computes = TRUE};
  Masking masking = {list_peers(dataset), g_array_new(FALSE, FALSE, sizeof(int))};
  g_autoptr(GPtrArray) wanted = g_ptr_array_new();
  g_autoptr(GPtrArray) refused = g_ptr_array_new();

  GRAFT_FOR_EACH (GraftDatasetItem, item, items) {
    if (!graft_dataset_item_is_included(item) || item->is_regularisation ||
        (item->mask != NULL && !overwrites))
      continue;
    if (find_obstacle(item) != NULL) {
      g_ptr_array_add(refused, item);
    } else {
      g_ptr_array_add(wanted, item);
      g_array_append_val(masking.serials, item->mask_serial);
    }
  }
  graft_dataset_work_start(dataset, &kind, wanted, options, g_memdup2(&masking, sizeof masking));
  GRAFT_FOR_EACH (const GraftDatasetItem, item, refused)
    graft_dataset_work_skip(dataset->work, item->path, find_obstacle(item));
}

static gboolean
run_download(GraftDatasetWork *work, GError **error)
{
  g_autoptr(GraftEmbedder) embedder =
    graft_embedder_open(NULL, work->options, &work->progress, error);
  return embedder != NULL;
}

static char *
summarise_download(guint count)
{
  return g_strdup(_("The download is complete."));
}

void
graft_dataset_download_embedder(GraftDatasetStore *dataset, const GraftOptions *options)
{
  static const GraftDatasetWorkKind kind = {summarise_download, run_download, .computes = TRUE};
  g_autoptr(GPtrArray) none = g_ptr_array_new();

  graft_dataset_work_start(dataset, &kind, none, options, NULL);
}
