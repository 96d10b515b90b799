#include "options/saved-recipes.h"

#include "base/file.h"
#include "options/preset.h"

#define SUFFIX ".graft"
#define MAX_NAME_BYTES 200

gboolean
graft_option_is_in_recipe(const GraftOption *option)
{
  static const char *const of_one_project[] = {
    "trigger",        "concept",   "text-encoding", "subfolders",
    "repeats",        "name",      "cameras",       "state-columns",
    "action-columns", "init-lora", "reference",     "sample-prompt",
    "class-prompt",   NULL};

  return option->group != GRAFT_GROUP_DEVICE && option->group != GRAFT_GROUP_CALL &&
         option->type != GRAFT_OPTION_FOLDER && !(option->flags & GRAFT_PRIVATE) &&
         !g_strv_contains(of_one_project, option->key);
}

static char *
folder_of(const char *goal)
{
  return g_build_filename(g_get_user_data_dir(), "graft", "recipes", goal, NULL);
}

char *
graft_saved_recipe_path(const char *goal, const char *name)
{
  g_autofree char *folder = folder_of(goal);
  return g_strconcat(folder, "/", name, SUFFIX, NULL);
}

GStrv
graft_saved_recipe_list(const char *goal)
{
  g_autofree char *folder = folder_of(goal);
  g_autoptr(GPtrArray) files = graft_folder_list(folder, NULL);
  g_autoptr(GStrvBuilder) names = g_strv_builder_new();

  for (guint i = 0; files != NULL && i < files->len; i++) {
    char *file = files->pdata[i];

    if (*file != '.' && g_str_has_suffix(file, SUFFIX) && g_utf8_validate(file, -1, NULL)) {
      *strrchr(file, '.') = '\0';
      g_strv_builder_add(names, file);
    }
  }
  return g_strv_builder_end(names);
}

gboolean
graft_saved_recipe_write(const GraftOptions *options, const char *goal, const char *name,
                         GError **error)
{
  g_autoptr(GraftOptions) recipe = graft_options_copy(options);
  g_autofree char *folder = folder_of(goal), *path = graft_saved_recipe_path(goal, name);

  if (*name == '\0' || *name == '.' || strchr(name, '/') != NULL || strlen(name) > MAX_NAME_BYTES)
    return graft_refuse(
      error, _("A recipe needs a name of up to %d bytes, without “/” and with no dot in front."),
      MAX_NAME_BYTES);
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (!graft_option_is_in_recipe(option))
      graft_options_set(recipe, option, "", NULL, NULL);
  return graft_folder_make(folder, error) && graft_preset_save(recipe, path, error);
}
