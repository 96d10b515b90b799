#include "setup/option-row.h"

typedef struct {
  GraftView view;
  GtkWidget *search, *only_changed, *groups, *nothing;
  GtkWidget *sections[GRAFT_GROUP_CALL], *lists[GRAFT_GROUP_CALL];
} GraftOptionEditor;

static gboolean
matches(GraftOptionEditor *self, const GraftOption *option)
{
  const char *query = gtk_editable_get_text(GTK_EDITABLE(self->search));

  if (gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->only_changed)) &&
      graft_options_is_default(self->view.draft->options, option))
    return FALSE;
  return graft_option_matches(option, query);
}

static void
filter(GraftOptionEditor *self)
{
  gboolean any = FALSE;

  for (int group = 0; group < GRAFT_GROUP_CALL; group++) {
    gboolean shown = FALSE;

    for (GtkWidget *row = gtk_widget_get_first_child(self->lists[group]); row != NULL;
         row = gtk_widget_get_next_sibling(row)) {
      gtk_widget_set_visible(row, matches(self, graft_option_row_option(GRAFT_OPTION_ROW(row))));
      shown |= gtk_widget_get_visible(row);
    }
    gtk_widget_set_visible(self->sections[group], shown);
    any |= shown;
  }
  gtk_widget_set_visible(self->nothing, !any);
}

void
graft_option_editor_show(GtkWidget *parent, GraftDraft *draft, const char *key)
{
  GraftOptionEditor *self = graft_view_new("GraftOptionEditor", draft->queue, draft);

  for (int group = 0; group < GRAFT_GROUP_CALL; group++) {
    self->lists[group] = graft_list();
    self->sections[group] = graft_section(graft_option_group_title(group), self->lists[group]);
    gtk_box_append(GTK_BOX(self->groups), self->sections[group]);
  }
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL; option++)
    gtk_list_box_append(GTK_LIST_BOX(self->lists[option->group]),
                        graft_option_row_new(draft, option));
  gtk_editable_set_text(GTK_EDITABLE(self->search), key != NULL ? key : "");
  filter(self);

  GtkWindow *sheet = graft_sheet(parent, _("All Options"), GTK_WIDGET(self), 720, 760);
  graft_on(self->search, "stop-search", gtk_window_close, sheet);
  gtk_widget_grab_focus(self->search);
}

GRAFT_DEFINE_VIEW(GraftOptionEditor, "setup/option-editor.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftOptionEditor, only_changed, search, groups, nothing);
  GRAFT_BIND_CALLBACKS(filter);
}
