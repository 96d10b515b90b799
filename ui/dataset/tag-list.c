/* A button that lists the captions' tags, commonest first. Choosing one searches for it. */
#include "dataset/parts.h"

#define MAX_LISTED 200

typedef struct {
  GraftView view;
  GtkWidget *tag_button, *tags;
} GraftTagList;

static void
list_tags(GraftTagList *self)
{
  const GArray *tallies = self->view.browser->dataset->tags;

  graft_remove_children(self->tags);
  for (guint i = 0; i < MIN(tallies->len, MAX_LISTED); i++) {
    const GraftTally *tally = &g_array_index(tallies, GraftTally, i);
    g_autofree char *count = g_strdup_printf("%u", tally->count);
    GtkWidget *line = graft_hbox(12, graft_hexpanded(graft_line(tally->name, NULL)),
                                 graft_styled(gtk_label_new(count), "dim-label numeric"), NULL);

    gtk_list_box_append(GTK_LIST_BOX(self->tags), g_object_new(GTK_TYPE_LIST_BOX_ROW, "name",
                                                               tally->name, "child", line, NULL));
  }
  if (tallies->len == 0)
    gtk_list_box_append(GTK_LIST_BOX(self->tags),
                        g_object_new(GTK_TYPE_LIST_BOX_ROW, "activatable", FALSE, "child",
                                     graft_label(_("None yet"), "dim-label"), NULL));
}

static void
on_tag_chosen(GraftTagList *self, GtkWidget *row)
{
  graft_browser_set(self->view.browser, "search", gtk_widget_get_name(row));
  gtk_menu_button_popdown(GTK_MENU_BUTTON(self->tag_button));
}

static void
set_up(GraftTagList *self)
{
  self->tag_button = g_object_new(GTK_TYPE_MENU_BUTTON, "label", _("Tags"), "direction",
                                  GTK_ARROW_UP, "has-frame", FALSE, NULL);
  gtk_box_append(GTK_BOX(self), self->tag_button);
  self->tags = g_object_new(GTK_TYPE_LIST_BOX, "selection-mode", GTK_SELECTION_NONE, NULL);
  graft_on(graft_styled(self->tags, "navigation-sidebar"), "row-activated", on_tag_chosen, self);
  graft_menu_button_set_list(self->tag_button, self->tags, G_CALLBACK(list_tags), self);
}

GRAFT_DEFINE_VIEW(GraftTagList, NULL, set_up, NULL, NULL)
{
}
