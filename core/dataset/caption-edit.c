#include "dataset/caption-edit.h"

#include "base/array.h"
#include "base/file.h"
#include "dataset/caption.h"

#include <glib/gstdio.h>

#define BATCH 1000 /* captions that wait for the disk together */

GraftCaption
graft_caption_open(const GraftImageFile *image, const char *encoding)
{
  gboolean has_file = g_file_test(image->caption_file, G_FILE_TEST_EXISTS);

  return (GraftCaption){g_strdup(image->own_caption), g_strdup(image->caption_file),
                        has_file ? NULL : g_strdup(image->own_caption), encoding};
}

void
graft_caption_clear(GraftCaption *caption)
{
  g_free(caption->text);
  g_free(caption->file);
  g_free(caption->listed);
}

GraftCaption
graft_caption_copy(const GraftCaption *caption)
{
  return (GraftCaption){g_strdup(caption->text), g_strdup(caption->file), g_strdup(caption->listed),
                        caption->encoding};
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

/* Without its file, the folder is as it was found. */
static gboolean
removes_file(const GraftCaptionChange *change)
{
  return g_strcmp0(change->text, change->before.listed) == 0;
}

static char *
stage(const GraftCaptionChange *change, GError **error)
{
  g_autofree char *line = g_strconcat(change->text, *change->text != '\0' ? "\n" : "", NULL);
  return graft_file_stage(change->before.file, line, strlen(line), error);
}

/* Takes *@staged if it uses that. */
static gboolean
commit(const GraftCaptionChange *change, char **staged, GError **error)
{
  const char *file = change->before.file;
  g_autofree char *found = read_caption(&change->before);

  if (g_strcmp0(found, change->text) == 0) /* two images may share one file */
    return TRUE;
  if (g_strcmp0(found, change->before.text) != 0)
    return graft_refuse(error, _("“%s” was changed by another program, and is left as it is."),
                        file);
  if (removes_file(change))
    return g_unlink(file) == 0 || graft_fail_writing(file, error);

  g_autofree char *taken = g_steal_pointer(staged);
  return graft_file_commit(taken, file, error);
}

static GError **
if_first(GError **error)
{
  return *error == NULL ? error : NULL;
}

/* No file is replaced before its new text is on the disk, so a crash leaves the old or the new. */
static void
save_batch(const GraftCaptionChange *changes, gsize count, GError **error)
{
  g_autofree char **staged = g_new0(char *, count);
  g_autoptr(GPtrArray) written = g_ptr_array_new();
  g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);

  for (gsize i = 0; i < count; i++) {
    g_autofree char *folder = g_path_get_dirname(changes[i].before.file);

    if (!removes_file(&changes[i]) && (staged[i] = stage(&changes[i], if_first(error))) != NULL)
      g_ptr_array_add(written, staged[i]);
    if (!g_ptr_array_find_with_equal_func(folders, folder, g_str_equal, NULL))
      g_ptr_array_add(folders, g_steal_pointer(&folder));
  }

  gboolean is_synced = graft_files_sync(written, if_first(error));
  for (gsize i = 0; i < count; i++) {
    if (is_synced && (staged[i] != NULL || removes_file(&changes[i])))
      commit(&changes[i], &staged[i], if_first(error));
    if (staged[i] != NULL)
      g_unlink(staged[i]);
    g_free(staged[i]);
  }
  graft_files_sync(folders, NULL); /* not every file system can */
}

gboolean
graft_captions_save(const GraftCaptionChange *changes, gsize count, GError **error)
{
  g_autoptr(GError) cause = NULL;

  for (gsize first = 0; first < count; first += BATCH)
    save_batch(changes + first, MIN(count - first, BATCH), &cause);
  return cause == NULL || graft_propagate(error, cause);
}

gboolean
graft_caption_save(const GraftCaption *before, const char *text, GError **error)
{
  return graft_captions_save(&(GraftCaptionChange){*before, (char *) text}, 1, error);
}

void
graft_caption_warn_of_folder_name(const GPtrArray *images, const GraftProgress *progress)
{
  GRAFT_FOR_EACH (const GraftImageFile, image, images) {
    if (image->folder_caption == NULL || *image->own_caption != '\0')
      continue;

    g_autofree char *text =
      g_strdup_printf(_("Captions take the place of a numbered folder’s name, such as “%s”. To go "
                        "on training with that name, make it the trigger word."),
                      image->folder_caption);
    graft_progress_notify(progress, text);
    return;
  }
}

char *
graft_caption_describe_sharing(const char *other)
{
  return g_strdup_printf(_("It shares its caption file with “%s”. Rename one of them"), other);
}

static char *
fold_tag(const char *tag)
{
  return g_strstrip(g_utf8_casefold(tag, -1));
}

static gboolean
has_tag(const char *list, const char *tag)
{
  g_auto(GStrv) tags = g_strsplit_set(list, ",\n", -1);
  g_autofree char *wanted = fold_tag(tag);
  gboolean is_found = FALSE;

  for (char **each = tags; !is_found && *each != NULL; each++) {
    g_autofree char *folded = fold_tag(*each);

    is_found = *folded != '\0' && g_str_equal(folded, wanted);
  }
  return is_found;
}

static void
add_tags(GString *caption, const char *list)
{
  g_auto(GStrv) tags = g_strsplit(list, ",", -1);

  for (char **tag = tags; *tag != NULL; tag++) {
    if (*g_strstrip(*tag) == '\0' || has_tag(caption->str, *tag))
      continue;
    if (caption->len > 0)
      g_string_append(caption, g_str_has_suffix(caption->str, ",") ? " " : ", ");
    g_string_append(caption, *tag);
  }
}

/* The other tags keep their spacing. */
static char *
remove_tags(const char *caption, const char *list)
{
  g_auto(GStrv) lines = g_strsplit(caption, "\n", -1);

  for (char **line = lines; *line != NULL; line++) {
    g_auto(GStrv) tags = g_strsplit(*line, ",", -1);
    GString *kept = g_string_new(NULL);

    for (char **tag = tags; *tag != NULL; tag++)
      if (!has_tag(list, *tag))
        g_string_append_printf(kept, kept->len > 0 ? ",%s" : "%s",
                               kept->len == 0 && tag > tags ? g_strchug(*tag) : *tag);
    g_free(*line);
    *line = g_string_free(kept, FALSE);
  }
  return g_strjoinv("\n", lines);
}

char *
graft_caption_rewrite(const char *caption, GraftRewrite rewrite)
{
  const char *text = rewrite.text;
  g_autofree char *ending = g_strchomp(g_strdup(text));

  if (rewrite.kind == GRAFT_REWRITE_REMOVE_TAGS)
    return remove_tags(caption, text);

  GString *result = g_string_new(caption);
  if (rewrite.kind == GRAFT_REWRITE_PREFIX && !g_str_has_prefix(caption, text))
    g_string_prepend(result, text);
  else if (rewrite.kind == GRAFT_REWRITE_SUFFIX && !g_str_has_suffix(caption, ending))
    g_string_append(result, ending + (*caption == '\0' ? strspn(ending, ", ") : 0));
  else if (rewrite.kind == GRAFT_REWRITE_ADD_TAGS)
    add_tags(result, text);
  else if (rewrite.kind == GRAFT_REWRITE_REPLACE && *text != '\0')
    g_string_replace(result, text, rewrite.replacement, 0);
  return g_string_free(result, FALSE);
}
