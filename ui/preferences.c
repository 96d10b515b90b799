/* Folders and the access token. The caches have a view of their own. */
#include "preferences.h"

#include "base/file.h"
#include "io/hub/hub.h"
#include "lora/parts.h"

typedef struct {
  GraftView view;
  GtkWidget *runs, *default_runs, *comfyui, *downloads, *models;
  GtkWidget *token, *remove_token, *token_state;
} GraftPreferences;

char *
graft_runs_folder(void)
{
  g_autofree char *chosen = g_settings_get_string(graft_settings(), "runs-folder");

  return g_path_is_absolute(chosen) ? g_steal_pointer(&chosen)
                                    : g_build_filename(g_get_home_dir(), "Graft", NULL);
}

static void
show_path(GtkWidget *row, const char *path)
{
  g_autofree char *text = path != NULL ? graft_short_path(path) : g_strdup(_("Not found"));
  adw_action_row_set_subtitle(ADW_ACTION_ROW(row), text);
}

/* @folder leaves the list, and comes at its end if it @stays. */
static void
list_model_folder(const char *folder, gboolean stays)
{
  g_auto(GStrv) known = g_settings_get_strv(graft_settings(), "model-folders");
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

  for (char **each = known; *each != NULL; each++)
    if (!g_str_equal(*each, folder))
      g_strv_builder_add(builder, *each);
  if (stays && g_utf8_validate(folder, -1, NULL))
    g_strv_builder_add(builder, folder);

  g_auto(GStrv) folders = g_strv_builder_end(builder);
  g_settings_set_strv(graft_settings(), "model-folders", (const char *const *) folders);
}

void
graft_add_model_folder(gpointer owner, const char *folder)
{
  list_model_folder(folder, TRUE);
}

static void
remove_model_folder(GObject *button)
{
  list_model_folder(g_object_get_data(button, "folder"), FALSE);
}

static GtkWidget *
new_model_row(const char *folder)
{
  g_autofree char *title = graft_short_path(folder);
  GtkWidget *row = graft_row(title, NULL);
  GtkWidget *button = graft_icon_button("window-close-symbolic", _("Remove"), NULL);

  g_object_set_data_full(G_OBJECT(button), "folder", g_strdup(folder), g_free);
  g_signal_connect(button, "clicked", G_CALLBACK(remove_model_folder), NULL);
  adw_action_row_add_suffix(ADW_ACTION_ROW(row), graft_styled(button, "flat"));
  return row;
}

static void
show_folders(GraftPreferences *self)
{
  g_autofree char *runs = graft_runs_folder(), *comfyui = graft_comfyui_folder(),
                  *downloads = graft_hub_cache_folder(),
                  *chosen = g_settings_get_string(graft_settings(), "runs-folder");
  g_auto(GStrv) folders = g_settings_get_strv(graft_settings(), "model-folders");

  show_path(self->runs, runs);
  show_path(self->comfyui, comfyui);
  show_path(self->downloads, downloads);
  gtk_widget_set_visible(self->default_runs, *chosen != '\0');
  graft_remove_children(self->models);
  for (char **folder = folders; *folder != NULL; folder++)
    gtk_list_box_append(GTK_LIST_BOX(self->models), new_model_row(*folder));
  gtk_widget_set_visible(self->models, *folders != NULL);
}

static gboolean
check_runs_folder(const char *folder, GError **error)
{
  if (!g_utf8_validate(folder, -1, NULL))
    return graft_refuse(error, _("The folder’s name is not UTF-8. Choose another folder."));
  return graft_folder_make(folder, error);
}

static void
on_runs_chosen(gpointer owner, const char *folder)
{
  g_autoptr(GError) error = NULL;

  if (check_runs_folder(folder, &error))
    g_settings_set_string(graft_settings(), "runs-folder", folder);
  else
    graft_show_error(owner, _("New projects"), error);
}

static void
choose_runs(GraftPreferences *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _("New projects"), NULL, on_runs_chosen);
}

static void
reset_runs(GraftPreferences *self)
{
  g_settings_reset(graft_settings(), "runs-folder");
}

static void
on_comfyui_chosen(gpointer owner, const char *folder)
{
  graft_set_comfyui_folder(owner, folder);
}

static void
choose_comfyui(GraftPreferences *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _("ComfyUI’s Folder"), NULL, on_comfyui_chosen);
}

static void
choose_models(GraftPreferences *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _("ComfyUI or Web UI Folder"), NULL,
               graft_add_model_folder);
}

/* The token itself is never shown. */
static void
show_token(GraftPreferences *self)
{
  g_autofree char *source = graft_hub_token_source();
  gboolean is_file = source != NULL && g_path_is_absolute(source);
  g_autofree char *place = is_file ? graft_short_path(source) : NULL;

  if (is_file)
    graft_label_printf(self->token_state, _("A token is saved in %s."), place);
  else if (source != NULL)
    graft_label_printf(self->token_state, _("The token in %s is used, whatever is saved here."),
                       source);
  else
    graft_label_show(self->token_state, _("No token is saved."));
  gtk_widget_set_sensitive(self->remove_token, is_file);
}

static void
save_token(GraftPreferences *self)
{
  g_autoptr(GError) error = NULL;

  if (graft_hub_save_token(gtk_editable_get_text(GTK_EDITABLE(self->token)), &error))
    gtk_editable_set_text(GTK_EDITABLE(self->token), "");
  else
    graft_show_error(GTK_WIDGET(self), _("The Token Was Not Saved"), error);
  show_token(self);
}

static void
remove_token(gpointer owner, GtkWidget *extra)
{
  g_autoptr(GError) error = NULL;

  if (!graft_hub_remove_token(&error))
    graft_show_error(owner, _("Access token"), error);
  show_token(owner);
}

static void
ask_to_remove_token(GraftPreferences *self)
{
  graft_ask_to_destroy(self, _("Remove the Token?"),
                       _("Other Hugging Face programs on this computer use the same file."),
                       _("Remove the _Token"), remove_token);
}

static void
set_up(GraftPreferences *self)
{
  graft_on(graft_settings(), "changed", show_folders, self);
  graft_on_drop(self->runs, TRUE, on_runs_chosen, self);
  graft_on_drop(self->comfyui, TRUE, on_comfyui_chosen, self);
  show_folders(self);
  show_token(self);
}

void
graft_show_preferences(GtkWidget *parent)
{
  graft_sheet(parent, _("Preferences"), graft_view_new("GraftPreferences", NULL, NULL), 600, 520);
}

GRAFT_DEFINE_VIEW(GraftPreferences, "preferences.ui", set_up, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftPreferences, runs, default_runs, comfyui, downloads, models);
  GRAFT_BIND_CHILDREN(GraftPreferences, token, remove_token, token_state);
  GRAFT_BIND_CALLBACKS(reset_runs, choose_runs, choose_comfyui, choose_models);
  GRAFT_BIND_CALLBACKS(save_token, ask_to_remove_token);
}
