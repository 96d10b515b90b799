/* Copying a LoRA to where it will be used. */
#include "base/file.h"
#include "lora-files/expert-files.h"
#include "models/catalogue.h"
#include "run/views.h"

typedef struct {
  char *from, *to;
  gboolean (*write)(const char *from, const char *to, GError **error);
} Copy;

static void
copy_free(gpointer data)
{
  g_free(((Copy *) data)->from);
  g_free(((Copy *) data)->to);
  g_free(data);
}

static void
copy_in_thread(GTask *task, gpointer source, gpointer data, GCancellable *cancellable)
{
  const Copy *copy = data;
  GError *error = NULL;

  if (copy->write(copy->from, copy->to, &error))
    g_task_return_boolean(task, TRUE);
  else
    g_task_return_error(task, error);
}

static void
on_copied(GObject *parent, GAsyncResult *result, gpointer application)
{
  const Copy *copy = g_task_get_task_data(G_TASK(result));
  g_auto(GStrv) paths = graft_lora_list_published(copy->from, copy->to);
  g_autofree char *path = graft_short_path(paths[0]);
  g_autofree char *second = paths[1] != NULL ? g_path_get_basename(paths[1]) : NULL;
  g_autoptr(GError) error = NULL;

  if (!g_task_propagate_boolean(G_TASK(result), &error))
    graft_show_error(GTK_WIDGET(parent), _("The LoRA Was Not Copied"), error);
  else if (second != NULL)
    graft_toast(GTK_WIDGET(parent), _("Saved %s and %s"), path, second);
  else
    graft_toast(GTK_WIDGET(parent), _("Saved %s"), path);
  g_application_release(application);
}

/* Dialogs outlast the call that opens them, so what is being exported waits on @parent. */
static Copy *
remember(GtkWidget *parent, const char *lora, const char *name)
{
  Copy *copy = g_memdup2(&(Copy){g_strdup(lora), g_strdup(name), graft_lora_publish}, sizeof(Copy));

  g_object_set_data_full(G_OBJECT(parent), "export", copy, copy_free);
  return copy;
}

static void
copy_to(gpointer parent, const char *path)
{
  Copy *copy = g_object_steal_data(parent, "export");
  g_autoptr(GTask) task = g_task_new(parent, NULL, on_copied, g_application_get_default());

  g_free(copy->to);
  copy->to = g_strdup(path);
  g_application_hold(g_application_get_default());
  g_task_set_task_data(task, copy, copy_free);
  g_task_run_in_thread(task, copy_in_thread);
}

static gboolean
is_taken(const char *lora, const char *path)
{
  g_auto(GStrv) paths = graft_lora_list_published(lora, path);

  for (char **each = paths; *each != NULL; each++)
    if (g_file_test(*each, G_FILE_TEST_EXISTS))
      return TRUE;
  return FALSE;
}

static void
on_replace_confirmed(gpointer parent, GtkWidget *extra)
{
  g_autofree char *path = g_strdup(((const Copy *) g_object_get_data(parent, "export"))->to);

  copy_to(parent, path);
}

/* The file chooser has asked about @path alone, and the experts' files have other names. */
static void
on_export_chosen(gpointer parent, const char *path)
{
  Copy *copy = g_object_get_data(parent, "export");
  g_auto(GStrv) paths = graft_lora_list_published(copy->from, path);

  if (g_str_equal(paths[0], path) || !is_taken(copy->from, path)) {
    copy_to(parent, path);
    return;
  }

  g_autoptr(GString) names = g_string_new(NULL);
  for (char **each = paths; *each != NULL; each++) {
    g_autofree char *name = g_filename_display_basename(*each);

    if (g_file_test(*each, G_FILE_TEST_EXISTS))
      g_string_append_printf(names, "%s%s", names->len > 0 ? "\n" : "", name);
  }

  g_autofree char *body = g_strdup_printf(
    _("Each expert gets a file of its own, and such a file exists already:\n%s"), names->str);

  g_free(copy->to);
  copy->to = g_strdup(path);
  graft_ask_to_destroy(parent, _("Replace the LoRA?"), body, _("_Replace"), on_replace_confirmed);
}

void
graft_export(GtkWidget *parent, const GraftModalityPages *pages, const char *lora, const char *name)
{
  remember(parent, lora, name)->write = pages->export;
  graft_choose(parent, GRAFT_CHOOSE_NEW_FILE, _(pages->export_title), name, on_export_chosen);
}

/* A LoRA of the same name stays, and this one gets a number. */
static void
copy_into_comfyui(gpointer parent, const char *comfyui)
{
  const Copy *copy = g_object_get_data(parent, "export");
  g_autofree char *path = g_build_filename(comfyui, "models", "loras", copy->to, NULL);
  g_autofree char *stem = g_strndup(path, strrchr(path, '.') - path);

  if (!graft_path_exists(comfyui, "models/loras")) {
    graft_ask(parent, _("That Is Not ComfyUI’s Folder"),
              _("Choose the folder that has “models/loras” inside it."), NULL, NULL, NULL);
    return;
  }
  for (int number = 2; is_taken(copy->from, path); number++) {
    g_free(path);
    path = g_strdup_printf("%s (%d).safetensors", stem, number);
  }
  if (g_utf8_validate(comfyui, -1, NULL))
    g_settings_set_string(graft_settings(), "comfyui-folder", comfyui);
  copy_to(parent, path);
}

void
graft_export_to_comfyui(GtkWidget *parent, const char *lora, const char *name)
{
  g_autofree char *known = g_settings_get_string(graft_settings(), "comfyui-folder");
  g_autofree char *folder = *known != '\0' && graft_path_exists(known, "models/loras")
                              ? g_strdup(known)
                              : graft_catalogue_find_comfyui();

  remember(parent, lora, name);
  if (folder != NULL)
    copy_into_comfyui(parent, folder);
  else
    graft_choose(parent, GRAFT_CHOOSE_FOLDER, _("ComfyUI’s Folder"), NULL, copy_into_comfyui);
}
