/* Changing captions, saving them, and taking changes back. */
#include "setup/dataset-model.h"

#include "base/file.h"
#include "dataset/caption.h"

#include <glib/gstdio.h>

typedef struct {
  GraftDatasetItem *item;
  char *before, *after;
} Change;

static void
change_clear(gpointer data)
{
  g_object_unref(((Change *) data)->item);
  g_free(((Change *) data)->before);
  g_free(((Change *) data)->after);
}

static GArray *
new_changes(void)
{
  GArray *changes = g_array_new(FALSE, FALSE, sizeof(Change));

  g_array_set_clear_func(changes, change_clear);
  return changes;
}

static void
add_change(GArray *changes, GraftDatasetItem *item, const char *before, const char *after)
{
  g_array_append_vals(changes, &(Change){g_object_ref(item), g_strdup(before), g_strdup(after)}, 1);
}

static char *
read_caption(const GraftDatasetItem *item)
{
  if (!g_file_test(item->caption_file, G_FILE_TEST_EXISTS))
    return g_strdup(item->listed_caption);

  char *text =
    graft_file_read_text_as(item->caption_file, GRAFT_MAX_TEXT_BYTES, item->encoding, NULL);
  return text != NULL ? g_strstrip(text) : NULL;
}

static gboolean
save_caption(const Change *change, GError **error)
{
  const char *path = change->item->caption_file;
  g_autofree char *text = g_strconcat(change->after, *change->after != '\0' ? "\n" : "", NULL);
  g_autofree char *found = read_caption(change->item);

  if (g_strcmp0(found, change->after) == 0) /* two images may share one file */
    return TRUE;
  if (g_strcmp0(found, change->before) != 0)
    return graft_refuse(error, _("“%s” was changed by another program, and is left as it is."),
                        path);
  if (g_strcmp0(change->after, change->item->listed_caption) == 0) {
    g_unlink(path); /* which leaves the folder as it was found */
    return TRUE;
  }
  return graft_file_write(path, text, strlen(text), error);
}

static void
save_in_thread(gpointer data, gpointer unused)
{
  g_autoptr(GTask) task = data;
  const GArray *changes = g_task_get_task_data(task);
  GError *error = NULL;

  for (guint i = 0; i < changes->len; i++)
    save_caption(&g_array_index(changes, Change, i), error == NULL ? &error : NULL);
  if (error != NULL)
    g_task_return_error(task, error);
  else
    g_task_return_boolean(task, TRUE);
}

static void
on_saved(GObject *source, GAsyncResult *result, gpointer application)
{
  GraftDatasetModel *dataset = GRAFT_DATASET_MODEL(source);
  g_autoptr(GError) error = NULL;

  dataset->unsaved--;
  if (!g_task_propagate_boolean(G_TASK(result), &error)) {
    g_signal_emit_by_name(dataset, "save-failed", error);
    graft_dataset_model_reload(dataset); /* shows what training would really see */
  }
  graft_dataset_model_changed(dataset);
  if (application != NULL)
    g_application_release(application);
}

/* Takes @changes. One thread saves, so that order is kept, and the program waits for it to end. */
static void
save(GraftDatasetModel *dataset, GArray *changes)
{
  static GThreadPool *saver;
  GApplication *application = g_application_get_default();
  GTask *task = g_task_new(dataset, NULL, on_saved, application);

  if (saver == NULL)
    saver = g_thread_pool_new(save_in_thread, NULL, 1, FALSE, NULL);
  if (application != NULL)
    g_application_hold(application);
  dataset->unsaved++;
  g_task_set_task_data(task, changes, (GDestroyNotify) g_array_unref);
  g_thread_pool_push(saver, task, NULL);
  graft_dataset_model_recount(dataset);
}

void
graft_dataset_model_begin_edit(GraftDatasetModel *dataset)
{
  if (dataset->undo->len == 0 || ((GArray *) dataset->undo->pdata[dataset->undo->len - 1])->len > 0)
    g_ptr_array_add(dataset->undo, new_changes());
}

static gboolean
change(GraftDatasetModel *dataset, GraftDatasetItem *item, const char *caption, GArray *changes)
{
  g_autofree char *trimmed = g_strstrip(g_strdup(caption));

  if (item->caption == NULL || g_str_equal(trimmed, item->caption) ||
      strlen(trimmed) >= GRAFT_MAX_TEXT_BYTES)
    return FALSE;
  if (dataset->undo->len == 0)
    graft_dataset_model_begin_edit(dataset);
  add_change(dataset->undo->pdata[dataset->undo->len - 1], item, item->caption, trimmed);
  add_change(changes, item, item->caption, trimmed);
  g_free(item->caption);
  item->caption = g_steal_pointer(&trimmed);
  return TRUE;
}

gboolean
graft_dataset_model_set_caption(GraftDatasetModel *dataset, GraftDatasetItem *item,
                                const char *caption)
{
  g_autoptr(GArray) changes = new_changes();

  if (!change(dataset, item, caption, changes))
    return FALSE;
  save(dataset, g_steal_pointer(&changes));
  return TRUE;
}

/* Replaces @old or, if that is NULL, puts @text in front. */
static guint
change_each(GraftDatasetModel *dataset, const GPtrArray *items, const char *old, const char *text)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(dataset->view);
  GArray *changes = new_changes();
  guint count = 0;

  graft_dataset_model_begin_edit(dataset);
  for (guint i = 0; i < items->len; i++) {
    GraftDatasetItem *item = items->pdata[i];
    const char *before =
      item->caption != NULL && *item->caption != '\0'
        ? item->caption
        : graft_view_inherited_caption(dataset->view, concepts, item->folder, item->folder_caption);
    g_autoptr(GString) caption = g_string_new(before);

    if (old != NULL)
      g_string_replace(caption, old, text, 0);
    else if (!g_str_has_prefix(caption->str, text))
      g_string_prepend(caption, text);
    if (!g_str_equal(caption->str, before)) /* otherwise it goes on inheriting */
      count += change(dataset, item, caption->str, changes);
  }
  save(dataset, changes);
  graft_dataset_model_begin_edit(dataset);
  return count;
}

guint
graft_dataset_model_add_prefix(GraftDatasetModel *dataset, const GPtrArray *items,
                               const char *prefix)
{
  return change_each(dataset, items, NULL, prefix);
}

guint
graft_dataset_model_replace(GraftDatasetModel *dataset, const GPtrArray *items, const char *old,
                            const char *replacement)
{
  return *old != '\0' ? change_each(dataset, items, old, replacement) : 0;
}

gboolean
graft_dataset_model_can_undo(const GraftDatasetModel *dataset)
{
  if (graft_dataset_model_count(dataset) == 0)
    return FALSE;
  return dataset->undo->len > 1 ||
         (dataset->undo->len == 1 && ((GArray *) dataset->undo->pdata[0])->len > 0);
}

void
graft_dataset_model_undo(GraftDatasetModel *dataset)
{
  g_autoptr(GHashTable) by_path =
    graft_dataset_model_index(dataset); /* the folder may have been read again */
  GArray *changes = new_changes();

  while (changes->len == 0 && dataset->undo->len > 0) {
    g_autoptr(GArray) edit = g_ptr_array_steal_index(dataset->undo, dataset->undo->len - 1);

    for (guint i = edit->len; i-- > 0;) {
      const Change *made = &g_array_index(edit, Change, i);
      GraftDatasetItem *item = g_hash_table_lookup(by_path, made->item->path);

      if (item == NULL || g_strcmp0(item->caption, made->after) != 0)
        continue;
      g_free(item->caption);
      item->caption = g_strdup(made->before);
      add_change(changes, made->item, made->after, made->before);
    }
  }
  graft_dataset_model_begin_edit(dataset);
  save(dataset, changes);
}
