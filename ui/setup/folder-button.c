/* Choosing or dropping a folder, for the option whose key is the widget's name. */
#include "setup/steps.h"

typedef struct {
  GraftView view;
  const GraftOption *option;
  GtkWidget *button, *content, *icon, *title, *name;
} GraftFolderButton;

static void
refresh(GraftFolderButton *self)
{
  g_autofree char *folder = graft_options_get(self->view.draft->options, self->option);
  g_autofree char *name = g_filename_display_basename(folder);

  graft_label_show(self->name, *folder != '\0' ? name : _("Choose or drop a folder"));
}

/* An image stands for its folder. */
static void
use_folder(gpointer owner, const char *path)
{
  GraftFolderButton *self = owner;
  g_autofree char *before = graft_options_get(self->view.draft->options, self->option);
  g_autofree char *folder = graft_folder_of(path);

  if (g_str_equal(folder, before))
    graft_dataset_store_reload(self->view.draft->dataset);
  graft_draft_set(self->view.draft, self->option->key, folder);
}

/* Another trainer's settings mean the same here as anywhere in the window. */
static void
on_dropped(gpointer owner, const char *path)
{
  if (g_regex_match_simple("\\.(json|toml|ya?ml)$", path, G_REGEX_RAW | G_REGEX_CASELESS, 0) &&
      !g_file_test(path, G_FILE_TEST_IS_DIR))
    gtk_widget_activate_action(owner, "win.import", "^ay", path);
  else
    use_folder(owner, path);
}

static void
choose(GraftFolderButton *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _(self->option->label), NULL, use_folder);
}

/* With a title it is a large tile. */
static void
set_title(GObject *object, guint id, const GValue *value, GParamSpec *property)
{
  GraftFolderButton *self = GRAFT_CAST(GraftFolderButton, object);

  graft_label_show(self->title, g_value_get_string(value));
  g_object_set(graft_styled(self->button, "card padded"), "height-request", 180, NULL);
  g_object_set(self->content, "orientation", GTK_ORIENTATION_VERTICAL, "spacing", 9, NULL);
  g_object_set(self->icon, "icon-name", "folder-pictures-symbolic", "pixel-size", 48, NULL);
  graft_styled(self->name, "dim-label");
}

static void
set_up(GraftFolderButton *self)
{
  self->option = graft_option_find(gtk_widget_get_name(GTK_WIDGET(self)), NULL);
  graft_on_drop(GTK_WIDGET(self), FALSE, on_dropped, self);
}

GRAFT_DEFINE_VIEW(GraftFolderButton, "setup/folder-button.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftFolderButton, button, content, icon, title, name);
  GRAFT_BIND_CALLBACKS(choose);
  G_OBJECT_CLASS(class)->set_property = set_title;
  graft_install_text_property(class, 1, "title");
}
