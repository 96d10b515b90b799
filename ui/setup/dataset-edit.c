/* Changing captions, saving them, and taking changes back. */
#include "setup/dataset-model.h"

#include "base/file.h"
#include "dataset/caption.h"

#include <glib/gstdio.h>

typedef struct {
  GraftPhoto *photo;
  char *before, *after;
} Change;

static void
change_clear(gpointer data)
{
  g_object_unref(((Change *) data)->photo);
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
add_change(GArray *changes, GraftPhoto *photo, const char *before, const char *after)
{
  g_array_append_vals(changes, &(Change){g_object_ref(photo), g_strdup(before), g_strdup(after)},
                      1);
}

static char *
read_caption(const GraftPhoto *photo)
{
  if (!g_file_test(photo->caption_file, G_FILE_TEST_EXISTS))
    return g_strdup(photo->listed_caption);

  char *text =
    graft_file_read_text_as(photo->caption_file, GRAFT_MAX_TEXT_BYTES, photo->encoding, NULL);
  return text != NULL ? g_strstrip(text) : NULL;
}

static gboolean
save_caption(const Change *change, GError **error)
{
  const char *path = change->photo->caption_file;
  g_autofree char *text = g_strconcat(change->after, *change->after != '\0' ? "\n" : "", NULL);
  g_autofree char *found = read_caption(change->photo);

  if (g_strcmp0(found, change->after) == 0) /* two pictures may share one file */
    return TRUE;
  if (g_strcmp0(found, change->before) != 0)
    return graft_refuse(error, _("“%s” was changed by another program, and is left as it is."),
                        path);
  if (g_strcmp0(change->after, change->photo->listed_caption) == 0) {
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
  GraftAlbum *album = GRAFT_ALBUM(source);
  g_autoptr(GError) error = NULL;

  album->unsaved--;
  if (!g_task_propagate_boolean(G_TASK(result), &error)) {
    g_signal_emit_by_name(album, "save-failed", error);
    graft_album_reload(album); /* shows what training would really see */
  }
  graft_album_changed(album);
  if (application != NULL)
    g_application_release(application);
}

/* Takes @changes. One thread saves, so that order is kept, and the program waits for it to end. */
static void
save(GraftAlbum *album, GArray *changes)
{
  static GThreadPool *saver;
  GApplication *application = g_application_get_default();
  GTask *task = g_task_new(album, NULL, on_saved, application);

  if (saver == NULL)
    saver = g_thread_pool_new(save_in_thread, NULL, 1, FALSE, NULL);
  if (application != NULL)
    g_application_hold(application);
  album->unsaved++;
  g_task_set_task_data(task, changes, (GDestroyNotify) g_array_unref);
  g_thread_pool_push(saver, task, NULL);
  graft_album_recount(album);
}

void
graft_album_begin_edit(GraftAlbum *album)
{
  if (album->undo->len == 0 || ((GArray *) album->undo->pdata[album->undo->len - 1])->len > 0)
    g_ptr_array_add(album->undo, new_changes());
}

static gboolean
change(GraftAlbum *album, GraftPhoto *photo, const char *caption, GArray *changes)
{
  g_autofree char *trimmed = g_strstrip(g_strdup(caption));

  if (photo->caption == NULL || g_str_equal(trimmed, photo->caption) ||
      strlen(trimmed) >= GRAFT_MAX_TEXT_BYTES)
    return FALSE;
  if (album->undo->len == 0)
    graft_album_begin_edit(album);
  add_change(album->undo->pdata[album->undo->len - 1], photo, photo->caption, trimmed);
  add_change(changes, photo, photo->caption, trimmed);
  g_free(photo->caption);
  photo->caption = g_steal_pointer(&trimmed);
  return TRUE;
}

gboolean
graft_album_set_caption(GraftAlbum *album, GraftPhoto *photo, const char *caption)
{
  g_autoptr(GArray) changes = new_changes();

  if (!change(album, photo, caption, changes))
    return FALSE;
  save(album, g_steal_pointer(&changes));
  return TRUE;
}

/* Replaces @old or, if that is NULL, puts @text in front. */
static guint
change_each(GraftAlbum *album, const GPtrArray *photos, const char *old, const char *text)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(album->view);
  GArray *changes = new_changes();
  guint count = 0;

  graft_album_begin_edit(album);
  for (guint i = 0; i < photos->len; i++) {
    GraftPhoto *photo = photos->pdata[i];
    const char *before =
      photo->caption != NULL && *photo->caption != '\0'
        ? photo->caption
        : graft_view_inherited_caption(album->view, concepts, photo->folder, photo->folder_caption);
    g_autoptr(GString) caption = g_string_new(before);

    if (old != NULL)
      g_string_replace(caption, old, text, 0);
    else if (!g_str_has_prefix(caption->str, text))
      g_string_prepend(caption, text);
    if (!g_str_equal(caption->str, before)) /* otherwise it goes on inheriting */
      count += change(album, photo, caption->str, changes);
  }
  save(album, changes);
  graft_album_begin_edit(album);
  return count;
}

guint
graft_album_add_prefix(GraftAlbum *album, const GPtrArray *photos, const char *prefix)
{
  return change_each(album, photos, NULL, prefix);
}

guint
graft_album_replace(GraftAlbum *album, const GPtrArray *photos, const char *old,
                    const char *replacement)
{
  return *old != '\0' ? change_each(album, photos, old, replacement) : 0;
}

gboolean
graft_album_can_undo(const GraftAlbum *album)
{
  if (graft_album_count(album) == 0)
    return FALSE;
  return album->undo->len > 1 ||
         (album->undo->len == 1 && ((GArray *) album->undo->pdata[0])->len > 0);
}

void
graft_album_undo(GraftAlbum *album)
{
  g_autoptr(GHashTable) by_path =
    graft_album_index(album); /* the folder may have been read again */
  GArray *changes = new_changes();

  while (changes->len == 0 && album->undo->len > 0) {
    g_autoptr(GArray) edit = g_ptr_array_steal_index(album->undo, album->undo->len - 1);

    for (guint i = edit->len; i-- > 0;) {
      const Change *made = &g_array_index(edit, Change, i);
      GraftPhoto *photo = g_hash_table_lookup(by_path, made->photo->path);

      if (photo == NULL || g_strcmp0(photo->caption, made->after) != 0)
        continue;
      g_free(photo->caption);
      photo->caption = g_strdup(made->before);
      add_change(changes, made->photo, made->after, made->before);
    }
  }
  graft_album_begin_edit(album);
  save(album, changes);
}
