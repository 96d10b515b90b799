#include "dataset/caption-edit.h"

#include "base/file.h"
#include "dataset/caption.h"

#include <glib/gstdio.h>

typedef struct {
  GraftCaption before;
  char *after;
} Change;

struct GraftCaptionEditor {
  GPtrArray *undo; /* a GArray of Change for each edit; only the last may be empty */
  GArray *unsaved; /* Change */
};

GraftCaption
graft_caption_open(const GraftImageFile *image, const char *encoding)
{
  gboolean has_file = g_file_test(image->caption_file, G_FILE_TEST_EXISTS);

  return (GraftCaption){g_strdup(image->own_caption), g_strdup(image->caption_file),
                        has_file ? NULL : g_strdup(image->own_caption), g_strdup(image->path),
                        encoding};
}

void
graft_caption_clear(GraftCaption *caption)
{
  g_free(caption->text);
  g_free(caption->file);
  g_free(caption->listed);
  g_free(caption->image);
}

static void
change_clear(gpointer change)
{
  graft_caption_clear(&((Change *) change)->before);
  g_free(((Change *) change)->after);
}

static GArray *
new_changes(void)
{
  GArray *changes = g_array_new(FALSE, FALSE, sizeof(Change));

  g_array_set_clear_func(changes, change_clear);
  return changes;
}

static void
add_change(GArray *changes, const GraftCaption *caption, const char *before, const char *after)
{
  GraftCaption copy = {g_strdup(before), g_strdup(caption->file), g_strdup(caption->listed),
                       g_strdup(caption->image), caption->encoding};

  g_array_append_vals(changes, &(Change){copy, g_strdup(after)}, 1);
}

static GArray *
last_edit(const GraftCaptionEditor *editor)
{
  return editor->undo->pdata[editor->undo->len - 1];
}

GraftCaptionEditor *
graft_caption_editor_new(void)
{
  GraftCaptionEditor editor = {g_ptr_array_new_with_free_func((GDestroyNotify) g_array_unref),
                               new_changes()};

  graft_caption_editor_begin(&editor);
  return g_memdup2(&editor, sizeof editor);
}

void
graft_caption_editor_free(GraftCaptionEditor *editor)
{
  g_ptr_array_unref(editor->undo);
  g_array_unref(editor->unsaved);
  g_free(editor);
}

void
graft_caption_editor_begin(GraftCaptionEditor *editor)
{
  if (editor->undo->len == 0 || last_edit(editor)->len > 0)
    g_ptr_array_add(editor->undo, new_changes());
}

gboolean
graft_caption_editor_set(GraftCaptionEditor *editor, GraftCaption *caption, const char *text)
{
  g_autofree char *trimmed = g_strstrip(g_strdup(text));

  if (caption->text == NULL || g_str_equal(trimmed, caption->text) ||
      strlen(trimmed) >= GRAFT_MAX_TEXT_BYTES)
    return FALSE;
  add_change(last_edit(editor), caption, caption->text, trimmed);
  add_change(editor->unsaved, caption, caption->text, trimmed);
  g_free(caption->text);
  caption->text = g_steal_pointer(&trimmed);
  return TRUE;
}

gboolean
graft_caption_editor_rewrite(GraftCaptionEditor *editor, GraftCaption *caption,
                             const char *inherited, const char *old, const char *text)
{
  const char *before = caption->text != NULL && *caption->text != '\0' ? caption->text : inherited;
  g_autoptr(GString) after = g_string_new(before);

  if (old != NULL && *old != '\0')
    g_string_replace(after, old, text, 0);
  else if (old == NULL && !g_str_has_prefix(after->str, text))
    g_string_prepend(after, text);
  /* A caption that stays the same goes on inheriting. */
  return g_strcmp0(after->str, before) != 0 &&
         graft_caption_editor_set(editor, caption, after->str);
}

gboolean
graft_caption_editor_can_undo(const GraftCaptionEditor *editor)
{
  return editor->undo->len > 1 || last_edit(editor)->len > 0;
}

void
graft_caption_editor_undo(GraftCaptionEditor *editor, GHashTable *captions)
{
  guint unsaved = editor->unsaved->len;

  while (editor->unsaved->len == unsaved && editor->undo->len > 0) {
    g_autoptr(GArray) edit = g_ptr_array_steal_index(editor->undo, editor->undo->len - 1);

    for (guint i = edit->len; i-- > 0;) {
      const Change *change = &g_array_index(edit, Change, i);
      GraftCaption *caption = g_hash_table_lookup(captions, change->before.image);

      if (caption == NULL || g_strcmp0(caption->text, change->after) != 0)
        continue;
      g_free(caption->text);
      caption->text = g_strdup(change->before.text);
      add_change(editor->unsaved, &change->before, change->after, change->before.text);
    }
  }
  graft_caption_editor_begin(editor);
}

GArray *
graft_caption_editor_take_changes(GraftCaptionEditor *editor)
{
  GArray *changes = editor->unsaved;

  editor->unsaved = new_changes();
  return changes;
}

static char *
read_caption(const GraftCaption *caption)
{
  if (!g_file_test(caption->file, G_FILE_TEST_EXISTS))
    return g_strdup(caption->listed);

  char *text =
    graft_file_read_text_as(caption->file, GRAFT_MAX_TEXT_BYTES, caption->encoding, NULL);
  return text != NULL ? g_strstrip(text) : NULL;
}

static gboolean
save_change(const Change *change, GError **error)
{
  const char *path = change->before.file;
  g_autofree char *text = g_strconcat(change->after, *change->after != '\0' ? "\n" : "", NULL);
  g_autofree char *found = read_caption(&change->before);

  if (g_strcmp0(found, change->after) == 0) /* two images may share one file */
    return TRUE;
  if (g_strcmp0(found, change->before.text) != 0)
    return graft_refuse(error, _("“%s” was changed by another program, and is left as it is."),
                        path);
  if (g_strcmp0(change->after, change->before.listed) == 0) {
    g_unlink(path); /* which leaves the folder as it was found */
    return TRUE;
  }
  return graft_file_write(path, text, strlen(text), error);
}

gboolean
graft_caption_changes_save(const GArray *changes, GError **error)
{
  gboolean ok = TRUE;

  for (guint i = 0; i < changes->len; i++)
    ok &= save_change(&g_array_index(changes, Change, i), ok ? error : NULL);
  return ok;
}
