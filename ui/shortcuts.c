#include "shortcuts.h"

#include "page.h"

/* An entry without keys starts a group. */
static const char *const shortcuts[][2] = {
  {N_("Everywhere"), NULL},
  {N_("New project"), "<Control>n"},
  {N_("Open a preset or a LoRA"), "<Control>o"},
  {N_("Projects"), "<Alt>Home"},
  {N_("LoRA Tools"), "<Control>t"},
  {N_("Help"), "F1"},
  {N_("Quit"), "<Control>q"},
  {N_("Setting up"), NULL},
  {N_("Previous or next step"), "<Alt>Left <Alt>Right"},
  {N_("All options"), "<Control>comma"},
  {N_("Save the preset"), "<Control>s"},
  {N_("Start, from the last step"), "<Control>Return"},
  {N_("Dataset"), NULL},
  {N_("Grid, view, crop or mask"), "<Control>1 <Control>2 <Control>3 <Control>4"},
  {N_("Open an image, and go back to the grid"), "Return Escape"},
  {N_("Previous or next image"), "Left Right"},
  {N_("Exclude or include"), "Delete x"},
  {N_("Zoom, also by scrolling"), "<Control>plus <Control>minus"},
  {N_("Edit the caption"), "F2"},
  {N_("Previous or next image, from the caption"), "Page_Up Return"},
  {N_("Search captions"), "<Control>f"},
  {N_("Find and replace in captions"), "<Control>h"},
  {N_("Move or resize a crop, with any arrow key"), "<Shift>Right <Control>Right"},
  {N_("Brush, eraser, select with a click, or invert"), "b e w i"},
  {N_("Show masks"), "<Control>m"},
  {N_("Smaller or larger brush"), "bracketleft bracketright"},
  {N_("Undo or redo"), "<Control>z <Control>y"},
  {N_("Read the Folder Again"), "F5"},
  {N_("A run"), NULL},
  {N_("Pause"), "<Control>p"},
  {N_("Resume"), "<Control>r"},
  {N_("Stop"), "<Control>period"},
  {N_("Save now"), "<Control>s"},
  {N_("Generate samples now"), "<Control>d"},
  {N_("Show the settings"), "<Control>i"},
  {N_("Rename"), "F2"},
  {N_("Result"), NULL},
  {N_("Export the chosen checkpoint"), "<Control>e"},
  {N_("The chart"), NULL},
  {N_("Zoom, also by scrolling"), "plus minus"},
  {N_("Read values, also by pointing"), "Left Right"},
  {N_("Show everything, also by double-clicking"), "0"},
};

static GtkWidget *
new_keys(const char *accelerators)
{
  g_auto(GStrv) each = g_strsplit(accelerators, " ", -1);
  GtkWidget *keys = graft_hbox(6, NULL);

  for (char **accelerator = each; *accelerator != NULL; accelerator++) {
    GdkModifierType modifiers = 0;
    guint key = 0;

    gtk_accelerator_parse(*accelerator, &key, &modifiers);

    g_autofree char *label = gtk_accelerator_get_label(key, modifiers);
    gtk_box_append(GTK_BOX(keys), graft_styled(gtk_label_new(label), "keys"));
  }
  return graft_centred(keys);
}

void
graft_show_shortcuts(GtkWidget *parent)
{
  GtkWidget *groups = graft_vbox(18, NULL), *list = NULL;

  for (gsize i = 0; i < G_N_ELEMENTS(shortcuts); i++) {
    if (shortcuts[i][1] == NULL) {
      list = graft_list();
      gtk_box_append(GTK_BOX(groups), graft_section(_(shortcuts[i][0]), list));
    } else {
      GtkWidget *row = graft_row(_(shortcuts[i][0]), NULL);

      adw_action_row_add_suffix(ADW_ACTION_ROW(row), new_keys(shortcuts[i][1]));
      gtk_list_box_append(GTK_LIST_BOX(list), row);
    }
  }
  graft_sheet(parent, _("Keyboard Shortcuts"),
              graft_vbox(0, adw_header_bar_new(), graft_page_new(groups), NULL), 520, 700);
}
