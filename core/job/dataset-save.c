/* Saves the edits of a dataset store in the background. What one turn of the main loop has changed
 * is saved together. */
#include "job/dataset-store.h"

typedef struct {
  GraftDatasetItem *item; /* of which the thread reads only what never changes, and the serial */
  GraftMaskVersion *before, *after;
  int serial;
} MaskSave;

struct GraftDatasetSave {
  GArray *captions, *masks;
  GHashTable *curated; /* a set of items, which are turned into these: */
  GArray *curations;
};

static void
caption_change_clear(gpointer data)
{
  graft_caption_clear(&((GraftCaptionChange *) data)->before);
  g_free(((GraftCaptionChange *) data)->text);
}

static void
mask_save_clear(gpointer data)
{
  MaskSave *save = data;

  g_object_unref(save->item);
  graft_mask_version_unref(save->before);
  graft_mask_version_unref(save->after);
}

static void
save_free(gpointer data)
{
  GraftDatasetSave *save = data;

  g_array_unref(save->captions);
  g_array_unref(save->masks);
  g_hash_table_unref(save->curated);
  g_array_unref(save->curations);
  g_free(save);
}

/* Otherwise a mask would bring back a folder that has moved, and removing an entry would seem to
 * succeed. */
static gboolean
check_folder_of(const char *image, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(image);

  return g_file_test(folder, G_FILE_TEST_IS_DIR) ||
         graft_refuse(error, _("There is no folder “%s”."), folder);
}

/* Saves all that it can, and gives the first error. */
static void
save_in_thread(gpointer data, gpointer unused)
{
  g_autoptr(GTask) task = data;
  const GraftDatasetSave *save = g_task_get_task_data(task);
  GError *error = NULL;

  if (save->curations->len > 0 &&
      check_folder_of(g_array_index(save->curations, GraftCurationChange, 0).path, &error))
    graft_curation_save(save->curations, &error);
  graft_captions_save((const GraftCaptionChange *) save->captions->data, save->captions->len,
                      error == NULL ? &error : NULL);
  for (guint i = 0; i < save->masks->len; i++) {
    const MaskSave *each = &g_array_index(save->masks, MaskSave, i);

    if (check_folder_of(each->item->path, error == NULL ? &error : NULL))
      graft_mask_version_save(each->before, each->after, each->item->mask_file, each->item->size,
                              g_atomic_int_get(&each->item->mask_serial) != each->serial,
                              error == NULL ? &error : NULL);
  }
  if (error == NULL)
    g_task_return_boolean(task, TRUE);
  else
    g_task_return_error(task, error);
}

static void
on_saved(GObject *source, GAsyncResult *result, gpointer application)
{
  GraftDatasetStore *dataset = GRAFT_DATASET_STORE(source);
  g_autoptr(GError) error = NULL;

  dataset->unsaved--;
  if (!g_task_propagate_boolean(G_TASK(result), &error)) {
    g_signal_emit_by_name(dataset, "save-failed", error);
    graft_dataset_store_reload(dataset); /* shows what training would really see */
  }
  graft_dataset_store_catch_up(dataset);
  if (application != NULL)
    g_application_release(application);
}

static guint
hash_content(const void *item)
{
  return graft_digest_hash(&((const GraftDatasetItem *) item)->id);
}

static gboolean
are_copies(const void *a, const void *b)
{
  return graft_digest_equal(((const GraftDatasetItem *) a)->id, ((const GraftDatasetItem *) b)->id);
}

/* The exact copies of an image, in any concept, are saved with it, so that none can take over
 * another's entry. */
static void
list_curations(const GraftDatasetStore *dataset, GraftDatasetSave *save)
{
  g_autoptr(GHashTable) curated = g_hash_table_new(hash_content, are_copies);
  g_autoptr(GPtrArray) items = g_ptr_array_new();

  for (guint i = 0; g_hash_table_size(save->curated) > 0 && i < graft_dataset_store_count(dataset);
       i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);

    if (!g_hash_table_contains(save->curated, item))
      continue;
    g_ptr_array_add(items, item);
    if (!graft_curation_is_plain(item->curation))
      g_hash_table_add(curated, item);
  }
  GRAFT_FOR_EACH (const GraftDatasetItem, item, items) {
    GraftCurationChange change = {item->id, g_strdup(item->path), g_strdup(item->curation_origin),
                                  item->curation, g_hash_table_contains(curated, item)};
    g_array_append_val(save->curations, change);
  }
  g_hash_table_remove_all(save->curated);
}

/* One thread saves, so that order is kept. */
void
graft_dataset_store_flush(GraftDatasetStore *dataset)
{
  static GThreadPool *saver;
  GraftDatasetSave *save = g_steal_pointer(&dataset->save);

  if (save == NULL)
    return;
  if (saver == NULL)
    saver = g_thread_pool_new(save_in_thread, NULL, 1, FALSE, NULL);

  GTask *task = g_task_new(dataset, NULL, on_saved, g_application_get_default());
  list_curations(dataset, save);
  g_task_set_task_data(task, save, save_free);
  g_thread_pool_push(saver, task, NULL);
  graft_dataset_store_recount(dataset);
}

static gboolean
flush_when_idle(gpointer dataset)
{
  graft_dataset_store_flush(dataset);
  return G_SOURCE_REMOVE;
}

/* The program waits for a save to end. */
static GraftDatasetSave *
next_save(GraftDatasetStore *dataset)
{
  if (dataset->save != NULL)
    return dataset->save;

  GraftDatasetSave save = {g_array_new(FALSE, FALSE, sizeof(GraftCaptionChange)),
                           g_array_new(FALSE, FALSE, sizeof(MaskSave)),
                           g_hash_table_new_full(hash_content, are_copies, g_object_unref, NULL),
                           graft_curation_changes_new()};

  g_array_set_clear_func(save.captions, caption_change_clear);
  g_array_set_clear_func(save.masks, mask_save_clear);
  if (g_application_get_default() != NULL)
    g_application_hold(g_application_get_default());
  dataset->unsaved++;
  dataset->saves++;
  g_idle_add_full(G_PRIORITY_DEFAULT, flush_when_idle, g_object_ref(dataset), g_object_unref);
  return dataset->save = g_memdup2(&save, sizeof save);
}

void
graft_dataset_store_save_caption(GraftDatasetStore *dataset, const GraftCaption *before,
                                 const char *text)
{
  g_array_append_vals(next_save(dataset)->captions,
                      &(GraftCaptionChange){graft_caption_copy(before), g_strdup(text)}, 1);
}

void
graft_dataset_store_save_curation(GraftDatasetStore *dataset, GraftDatasetItem *item)
{
  g_hash_table_add(next_save(dataset)->curated, g_object_ref(item));
}

void
graft_dataset_store_save_mask(GraftDatasetStore *dataset, GraftDatasetItem *item,
                              GraftMaskVersion *before)
{
  MaskSave save = {g_object_ref(item), graft_mask_version_ref(before),
                   graft_mask_version_ref(item->mask), g_atomic_int_add(&item->mask_serial, 1) + 1};

  g_array_append_val(next_save(dataset)->masks, save);
}
