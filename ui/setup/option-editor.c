#include "setup/option-row.h"

#define GRAFT_TYPE_OPTION_EDITOR (graft_option_editor_get_type())
G_DECLARE_FINAL_TYPE(GraftOptionEditor, graft_option_editor, GRAFT, OPTION_EDITOR, AdwBin)

struct _GraftOptionEditor {
  AdwBin parent;
  GraftDraft *draft; /* the wizard's, which outlives this */
  GtkWidget *search, *only_changed, *nothing;
  GtkWidget *lists[GRAFT_GROUP_CALL];
};

G_DEFINE_FINAL_TYPE(GraftOptionEditor, graft_option_editor, ADW_TYPE_BIN)

static gboolean
matches(GraftOptionEditor *self, const GraftOption *option)
{
  const char *query = gtk_editable_get_text(GTK_EDITABLE(self->search));

  if (gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->only_changed)) &&
      graft_options_is_default(self->draft->options, option))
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
    gtk_widget_set_visible(gtk_widget_get_parent(self->lists[group]), shown);
    any |= shown;
  }
  gtk_widget_set_visible(self->nothing, !any);
}

void
graft_option_editor_show(GtkWidget *parent, GraftDraft *draft, const char *key)
{
  GraftOptionEditor *self = g_object_new(GRAFT_TYPE_OPTION_EDITOR, "vexpand", TRUE, NULL);
  GtkWidget *header = adw_header_bar_new(), *groups = graft_vbox(18, NULL);

  self->draft = draft;
  self->search = g_object_new(GTK_TYPE_SEARCH_ENTRY, "name", "search-options", "placeholder-text",
                              _("Search options"), "text", key != NULL ? key : "", NULL);
  self->only_changed =
    g_object_new(GTK_TYPE_TOGGLE_BUTTON, "label", _("C_hanged"), "use-underline", TRUE,
                 "tooltip-text", _("Show Only What Differs From the Default"), NULL);
  self->nothing = graft_styled(
    graft_status_page("edit-find-symbolic", _("No Option Matches"), _("Try another word."), NULL),
    "compact");
  gtk_widget_set_size_request(self->nothing, -1, 280);
  for (int group = 0; group < GRAFT_GROUP_CALL; group++) {
    self->lists[group] = graft_list();
    gtk_box_append(GTK_BOX(groups),
                   graft_section(graft_option_group_title(group), self->lists[group]));
  }
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL; option++)
    gtk_list_box_append(GTK_LIST_BOX(self->lists[option->group]),
                        graft_option_row_new(draft, option));
  gtk_box_append(GTK_BOX(groups), self->nothing);
  adw_bin_set_child(ADW_BIN(self), graft_column(groups));
  filter(self);

  adw_header_bar_set_title_widget(
    ADW_HEADER_BAR(header),
    graft_named(graft_on(self->search, "search-changed", filter, self), _("Search options")));
  adw_header_bar_pack_start(ADW_HEADER_BAR(header),
                            graft_on(self->only_changed, "toggled", filter, self));

  GtkWindow *sheet = graft_sheet(parent, _("All Options"), header, GTK_WIDGET(self), 720, 760);
  graft_on(self->search, "stop-search", gtk_window_close, sheet);
  gtk_widget_grab_focus(self->search);
}

static void
graft_option_editor_class_init(GraftOptionEditorClass *class)
{
}

static void
graft_option_editor_init(GraftOptionEditor *self)
{
}
