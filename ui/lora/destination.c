/* Where a LoRA is saved: under a chosen name, or among ComfyUI's. */
#include "lora/parts.h"
#include "models/catalogue.h"

#define LORAS "models/loras"

char *
graft_comfyui_folder(void)
{
  g_autofree char *known = g_settings_get_string(graft_settings(), "comfyui-folder");

  return *known != '\0' && graft_path_exists(known, LORAS) ? g_steal_pointer(&known)
                                                           : graft_catalogue_find_comfyui();
}

gboolean
graft_set_comfyui_folder(GtkWidget *owner, const char *folder)
{
  if (!graft_path_exists(folder, LORAS)) {
    graft_ask(owner, _("That Is Not ComfyUI’s Folder"),
              _("Choose the folder that has “models/loras” inside it."), NULL, NULL, NULL);
    return FALSE;
  }
  if (g_utf8_validate(folder, -1, NULL))
    g_settings_set_string(graft_settings(), "comfyui-folder", folder);
  return TRUE;
}

static void
on_chosen(gpointer owner, const char *folder)
{
  GraftChosen found = g_object_get_data(owner, "comfyui-found");
  g_autofree char *loras = g_build_filename(folder, LORAS, NULL);

  if (graft_set_comfyui_folder(owner, folder))
    found(owner, loras);
}

void
graft_find_comfyui_loras(GtkWidget *owner, GraftChosen found)
{
  g_autofree char *folder = graft_comfyui_folder();

  g_object_set_data(G_OBJECT(owner), "comfyui-found", found);
  if (folder != NULL)
    on_chosen(owner, folder);
  else
    graft_choose(owner, GRAFT_CHOOSE_FOLDER, _("ComfyUI’s Folder"), NULL, on_chosen);
}

static gboolean
is_taken(const GraftLoraPackage *package)
{
  g_auto(GStrv) paths = graft_lora_package_list(package);

  for (char **path = paths; *path != NULL; path++)
    if (g_file_test(*path, G_FILE_TEST_EXISTS))
      return TRUE;
  return FALSE;
}

void
graft_lora_job_name_output(GraftLoraJob *job, const char *folder, const char *name)
{
  job->package.output =
    graft_lora_job_keep(job, g_strdup_printf("%s/%s.safetensors", folder, name));
  for (int number = 2; is_taken(&job->package); number++)
    job->package.output =
      graft_lora_job_keep(job, g_strdup_printf("%s/%s (%d).safetensors", folder, name, number));
}

char *
graft_with_lora_suffix(const char *name)
{
  return g_strconcat(name, g_str_has_suffix(name, ".safetensors") ? "" : ".safetensors", NULL);
}

void
graft_ask_to_replace(gpointer owner, const char *const *paths, const char *granted,
                     void (*confirmed)(gpointer owner, GtkWidget *extra))
{
  g_autoptr(GString) names = g_string_new(NULL);

  for (; *paths != NULL; paths++) {
    g_autofree char *name = g_filename_display_basename(*paths);

    if (!g_str_equal(*paths, granted) && g_file_test(*paths, G_FILE_TEST_EXISTS))
      g_string_append_printf(names, "\n%s", name);
  }
  if (names->len == 0) {
    confirmed(owner, NULL);
    return;
  }
  g_string_prepend(names, _("Saving also writes these files, which exist already:"));
  graft_ask_to_destroy(owner, _("Replace These Files?"), names->str, _("_Replace"), confirmed);
}
