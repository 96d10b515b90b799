/* Edits the captions of a dataset store, and saves them in the background. */
#include "job/dataset-store.h"

static void
save_in_thread(gpointer data, gpointer unused)
{
  g_autoptr(GTask) task = data;
  GError *error = NULL;

  if (graft_caption_changes_save(g_task_get_task_data(task), &error))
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
  graft_dataset_store_changed(dataset);
  if (application != NULL)
    g_application_release(application);
}

/* One thread saves, so that order is kept, and the program waits for it to end. */
static void
save(GraftDatasetStore *dataset)
{
  static GThreadPool *saver;
  GApplication *application = g_application_get_default();
  GTask *task = g_task_new(dataset, NULL, on_saved, application);

  if (saver == NULL)
    saver = g_thread_pool_new(save_in_thread, NULL, 1, FALSE, NULL);
  if (application != NULL)
    g_application_hold(application);
  dataset->unsaved++;
  g_task_set_task_data(task, graft_caption_editor_take_changes(dataset->editor),
                       (GDestroyNotify) g_array_unref);
  g_thread_pool_push(saver, task, NULL);
  graft_dataset_store_recount(dataset);
}

void
graft_dataset_store_set_caption(GraftDatasetStore *dataset, GraftDatasetItem *item,
                                const char *text)
{
  if (graft_caption_editor_set(dataset->editor, &item->caption, text))
    save(dataset);
}

guint
graft_dataset_store_rewrite(GraftDatasetStore *dataset, const GPtrArray *items, const char *old,
                            const char *text)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(dataset->options);
  guint count = 0;

  graft_caption_editor_begin(dataset->editor);
  for (guint i = 0; i < items->len; i++) {
    GraftDatasetItem *item = items->pdata[i];
    const char *inherited =
      graft_inherited_caption(dataset->options, concepts, item->folder, item->folder_caption);

    count += graft_caption_editor_rewrite(dataset->editor, &item->caption, inherited, old, text);
  }
  graft_caption_editor_begin(dataset->editor);
  save(dataset);
  return count;
}

void
graft_dataset_store_undo(GraftDatasetStore *dataset)
{
  g_autoptr(GHashTable) captions = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);

    g_hash_table_insert(captions, item->path, &item->caption);
  }
  graft_caption_editor_undo(dataset->editor, captions);
  save(dataset);
}
