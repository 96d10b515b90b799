/* What a run trains with, for reading. */
#include "run/views.h"

#include "options/preset.h"
#include "setup/option-row.h"

typedef struct {
  GraftView view;
  GtkWidget *edit, *search, *all, *groups;
  GraftOptions *options;
} GraftRunSettings;

static gboolean
is_shown(GraftRunSettings *self, const GraftOption *option)
{
  const char *query = gtk_editable_get_text(GTK_EDITABLE(self->search));

  if (*query != '\0' || gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->all)))
    return graft_option_matches(option, query);
  return g_strv_contains(GRAFT_STRINGS("steps", "batch-size", "optimizer", "schedule", "adapter"),
                         option->key) ||
         (!graft_options_is_default(self->options, option) &&
          (option->applies == NULL || option->applies(self->options)));
}

static GtkWidget *
new_row(const GraftOptions *options, const GraftOption *option)
{
  g_autofree char *text = graft_option_display(options, option);
  GtkWidget *value = graft_label(text, "numeric");
  GtkWidget *line = graft_hbox(12, graft_label(_(option->label), "dim-label"), value, NULL);

  gtk_box_set_homogeneous(GTK_BOX(line), TRUE);
  gtk_label_set_selectable(GTK_LABEL(value), TRUE);
  return g_object_new(GTK_TYPE_LIST_BOX_ROW, "name", option->key, "activatable", FALSE,
                      "tooltip-text", _(option->help), "child", graft_styled(line, "option"), NULL);
}

static void
fill(GraftRunSettings *self)
{
  GtkWidget *lists[GRAFT_GROUP_CALL] = {0};

  graft_remove_children(self->groups);
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    if (!is_shown(self, option))
      continue;
    if (lists[option->group] == NULL) {
      lists[option->group] = graft_list();
      gtk_box_append(GTK_BOX(self->groups),
                     graft_section(graft_option_group_title(option->group), lists[option->group]));
    }
    gtk_list_box_append(GTK_LIST_BOX(lists[option->group]), new_row(self->options, option));
  }
}

static void
edit(GraftRunSettings *self)
{
  GtkWindow *sheet = GTK_WINDOW(gtk_widget_get_root(GTK_WIDGET(self)));
  GtkWidget *window = GTK_WIDGET(gtk_window_get_transient_for(sheet));
  g_autofree char *folder = g_strdup(self->view.run->options->output);

  gtk_window_destroy(sheet);
  gtk_widget_activate_action(window, "win.edit", "^ay", folder);
}

static void
copy(GraftRunSettings *self)
{
  g_autofree char *command = graft_preset_to_command(self->view.run->options),
                  *valid = g_utf8_make_valid(command, -1);

  gdk_clipboard_set_text(gtk_widget_get_clipboard(GTK_WIDGET(self)), valid);
  graft_toast(self->groups, _("Command line copied"));
}

static void
refresh(GraftRunSettings *self)
{
  gtk_widget_set_visible(self->edit, graft_run_can_edit(self->view.run));
}

void
graft_run_settings_show(GtkWidget *parent, GraftQueue *queue, GraftRun *run)
{
  GraftRunSettings *self = graft_view_new("GraftRunSettings", queue, run);
  g_autofree char *name = graft_run_title(run), *title = g_strdup_printf(_("Settings of %s"), name);

  self->options = graft_run_read_settings(run);
  fill(self);
  graft_on(self->search, "stop-search", gtk_window_close,
           graft_sheet(parent, title, GTK_WIDGET(self), 640, 760));
  gtk_widget_grab_focus(self->search);
}

GRAFT_DEFINE_VIEW(GraftRunSettings, "run/run-settings.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftRunSettings, edit, search, all, groups);
  GRAFT_BIND_CALLBACKS(fill, edit, copy);
  GRAFT_OWN(GraftRunSettings, options, graft_options_free);
}
