/* Choosing or dropping the folders of images. */
#include "setup/dataset-widgets.h"

#define GRAFT_TYPE_FOLDER_BUTTON (graft_folder_button_get_type())
G_DECLARE_FINAL_TYPE(GraftFolderButton, graft_folder_button, GRAFT, FOLDER_BUTTON, GtkButton)

struct _GraftFolderButton {
  GtkButton parent;
  GraftDraft *draft;
  const GraftOption *option;
  GtkWidget *name;
};

G_DEFINE_FINAL_TYPE(GraftFolderButton, graft_folder_button, GTK_TYPE_BUTTON)

static void
refresh(GraftFolderButton *self)
{
  g_autofree char *folder = graft_options_get(self->draft->options, self->option);
  g_autofree char *name = g_filename_display_basename(folder);

  graft_label_show(self->name, *folder != '\0' ? name : _("Choose or drop a folder"));
}

/* An image stands for its folder. */
static void
use_folder(gpointer owner, const char *path)
{
  GraftFolderButton *self = owner;
  g_autofree char *before = graft_options_get(self->draft->options, self->option);
  g_autofree char *folder = graft_folder_of(path);

  if (g_str_equal(folder, before))
    graft_dataset_store_reload(self->draft->dataset);
  graft_draft_set(self->draft, self->option->key, folder);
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
graft_folder_button_clicked(GtkButton *button)
{
  graft_choose(button, GRAFT_CHOOSE_FOLDER, _(GRAFT_FOLDER_BUTTON(button)->option->label), NULL,
               use_folder);
}

static GraftFolderButton *
new_button(GraftDraft *draft, const char *key)
{
  GraftFolderButton *self = g_object_new(GRAFT_TYPE_FOLDER_BUTTON, "name", key, NULL);

  self->draft = draft;
  self->option = graft_option_find(key, NULL);
  self->name = graft_line("", NULL);
  graft_on_drop(GTK_WIDGET(self), on_dropped, self);
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return self;
}

GtkWidget *
graft_folder_button_new(GraftDraft *draft, const char *key, const char *tooltip)
{
  GraftFolderButton *self = new_button(draft, key);

  gtk_label_set_max_width_chars(GTK_LABEL(self->name), 18);
  g_object_set(
    self, "tooltip-text", tooltip, "child",
    graft_hbox(6, gtk_image_new_from_icon_name("folder-open-symbolic"), self->name, NULL), NULL);
  return GTK_WIDGET(self);
}

static GtkWidget *
new_tile(GraftDraft *draft, const char *key, const char *title)
{
  GraftFolderButton *self = new_button(draft, key);
  GtkWidget *icon =
    g_object_new(GTK_TYPE_IMAGE, "icon-name", "folder-pictures-symbolic", "pixel-size", 48, NULL);

  gtk_label_set_xalign(GTK_LABEL(graft_styled(self->name, "dim-label")), 0.5F);
  g_object_set(self, "hexpand", TRUE, "height-request", 180, "child",
               graft_centred(graft_vbox(9, icon, graft_styled(gtk_label_new(title), "title-4"),
                                        self->name, NULL)),
               NULL);
  return graft_styled(GTK_WIDGET(self), "card padded");
}

GtkWidget *
graft_pair_of_folders_new(GraftDraft *draft)
{
  GtkWidget *tiles = graft_hbox(12, new_tile(draft, "reference-images", _("Before")),
                                new_tile(draft, "images", _("After")), NULL);
  GtkWidget *concepts = graft_styled(graft_concept_button_new(draft), "pill");

  gtk_widget_set_halign(concepts, GTK_ALIGN_CENTER);
  gtk_box_set_homogeneous(GTK_BOX(tiles), TRUE);
  return graft_step_page(
    _("Add your pairs"),
    _("One folder holds the source images, and the other what they should become."), tiles,
    graft_label(
      _("A pair has the same name in both: cat.jpg becomes cat.png. Where several sources "
        "make one result, call them cat_0.jpg, cat_1.jpg and so on. The result’s caption, "
        "cat.txt, is an instruction, such as “make it night”."),
      "dim-label"),
    concepts, NULL);
}

static void
graft_folder_button_class_init(GraftFolderButtonClass *class)
{
  GTK_BUTTON_CLASS(class)->clicked = graft_folder_button_clicked;
}

static void
graft_folder_button_init(GraftFolderButton *self)
{
}
