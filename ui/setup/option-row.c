#include "setup/option-row.h"

#include "models/catalogue.h"

struct _GraftOptionRow {
  GtkListBoxRow parent;
  GraftDraft *draft;
  const GraftOption *option;
  GtkWidget *control, *reset, *problem, *meaning, *unused;
  GtkTextBuffer *lines;
  char *shown;      /* the option's text when the control last agreed with it */
  gboolean syncing; /* the control is being set, or is setting the draft */
};

G_DEFINE_FINAL_TYPE(GraftOptionRow, graft_option_row, GTK_TYPE_LIST_BOX_ROW)

/* GPUs are listed by number where there are several, or where a preset names one. */
static void
list_choices(GraftOptionRow *self, guint chosen)
{
  const GraftOption *option = self->option;
  GListModel *titles = gtk_drop_down_get_model(GTK_DROP_DOWN(self->control));
  guint listed = g_list_model_get_n_items(titles), count = g_strv_length((char **) option->choices);
  guint gpus =
    listed == 0 && option->flags & GRAFT_NUMBERED ? graft_cuda_count_installed_gpus() : 0;

  for (guint i = listed; i < MAX(count + (gpus > 1 ? gpus : 0), chosen + 1); i++) {
    g_autofree char *choice = graft_option_choice(option, (int) i);
    gtk_string_list_append(GTK_STRING_LIST(titles), graft_choice_title(choice));
  }
  gtk_drop_down_set_selected(GTK_DROP_DOWN(self->control), chosen);
}

char *
graft_option_display(const GraftOptions *options, const GraftOption *option)
{
  g_autofree char *text = graft_options_get(options, option);

  if (*text == '\0')
    return g_strdup("–");
  if (option->type < GRAFT_OPTION_TEXT)
    return g_strdup(graft_choice_title(text));
  return graft_short_path(text);
}

/* Its 0 means that the steps count instead, and is shown as an empty field. */
static gboolean
counts_epochs(const GraftOption *option)
{
  return option > graft_option_table && graft_option_in_epochs(option - 1) != NULL;
}

static void
show_value(GraftOptionRow *self, const char *text)
{
  const GraftOption *option = self->option;
  g_autofree char *display =
    option->type >= GRAFT_OPTION_FOLDER ? graft_short_path(text) : g_strdup(text);

  if (option->flags & GRAFT_CONCEPTS) /* its button follows the draft by itself */
    return;
  if (option->type == GRAFT_OPTION_SWITCH)
    gtk_switch_set_active(GTK_SWITCH(self->control), g_str_equal(text, "on"));
  else if (option->type == GRAFT_OPTION_CHOICE)
    list_choices(self, G_STRUCT_MEMBER(int, self->draft->options, option->offset));
  else if (option->type == GRAFT_OPTION_LINES)
    gtk_text_buffer_set_text(self->lines, text, -1);
  else
    gtk_editable_set_text(GTK_EDITABLE(self->control),
                          counts_epochs(option) && g_str_equal(text, "0") ? "" : display);
}

static void
refresh_reset(GraftOptionRow *self)
{
  gboolean changed = graft_draft_can_restore(self->draft, self->option);

  gtk_widget_set_opacity(self->reset, changed);
  gtk_widget_set_sensitive(self->reset, changed);
  if (!changed)
    return;

  g_autofree char *advised = graft_draft_advised(self->draft, self->option),
                  *shown = graft_short_path(advised);
  g_autofree char *tooltip =
    *advised == '\0'
      ? g_strdup(_("Clear"))
      : g_strdup_printf(self->draft->goal != NULL ? _("Restore the Recommendation (%s)")
                                                  : _("Restore the Earlier Value (%s)"),
                        graft_choice_title(shown));

  gtk_widget_set_tooltip_text(graft_named(self->reset, tooltip), tooltip);
}

static void
refresh(GraftOptionRow *self)
{
  const GraftDraft *draft = self->draft;
  const GraftOption *option = self->option;
  const char *problem = graft_draft_problem(draft, option->key);
  g_autofree char *text = graft_options_get(draft->options, option);
  g_autofree char *resolved = draft->check->resolved != NULL
                                ? graft_options_get(draft->check->resolved, option)
                                : g_strdup("auto");
  int steps = counts_epochs(option) && !g_str_equal(text, "0") && draft->check->counted &&
                  draft->check->resolved != NULL
                ? G_STRUCT_MEMBER(int, draft->check->resolved, option[-1].offset)
                : 0;
  gboolean was_syncing = self->syncing;

  self->syncing = TRUE;
  if (!was_syncing && g_strcmp0(text, self->shown) != 0)
    show_value(self, text);
  self->syncing = was_syncing;
  g_free(self->shown);
  self->shown = g_strdup(text);

  if (g_str_equal(text, "auto") && !g_str_equal(resolved, "auto"))
    graft_label_printf(self->meaning, "%s", graft_choice_title(resolved));
  else if (steps > 0)
    graft_label_printf(self->meaning, ngettext("%d step", "%d steps", steps), steps);
  else
    graft_label_show(self->meaning, NULL);
  graft_label_show(self->problem, problem);
  graft_set_style(self->control, "error", problem != NULL);

  refresh_reset(self);

  /* A value that the model ignores can still be taken back. */
  gboolean used = graft_draft_model_uses(draft, option->key);
  gboolean differs = !g_str_equal(text, option->fallback);
  gboolean applies = graft_draft_applies(draft, option);
  gboolean is_fixed = draft->run != NULL && !graft_run_can_change(draft->run, option);
  if (!used)
    graft_label_printf(self->unused, _("%s does not use this."), draft->model_title);
  else
    graft_label_show(self->unused, is_fixed ? _("This is fixed, since the run has begun.") : NULL);
  gtk_widget_set_sensitive(GTK_WIDGET(self),
                           problem != NULL || (!is_fixed && (used ? applies : differs)));
}

static void
on_edited(GraftOptionRow *self)
{
  const GraftOption *option = self->option;
  g_autofree char *text = NULL;

  if (self->syncing)
    return;
  if (option->type == GRAFT_OPTION_SWITCH)
    text = g_strdup(gtk_switch_get_active(GTK_SWITCH(self->control)) ? "on" : "off");
  else if (option->type == GRAFT_OPTION_CHOICE)
    text =
      graft_option_choice(option, (int) gtk_drop_down_get_selected(GTK_DROP_DOWN(self->control)));
  else
    text = self->lines != NULL ? graft_buffer_text(self->lines)
                               : g_strdup(gtk_editable_get_text(GTK_EDITABLE(self->control)));

  self->syncing = TRUE;
  graft_draft_set(self->draft, option->key, text);
  self->syncing = FALSE;
}

static void
set_value(gpointer owner, const char *text)
{
  GraftOptionRow *self = owner;

  g_clear_pointer(&self->shown, g_free);
  graft_draft_set(self->draft, self->option->key, text);
}

static void
on_reset(GraftOptionRow *self)
{
  gtk_widget_grab_focus(g_str_equal(self->option->key, "layers")
                          ? gtk_widget_get_prev_sibling(self->control) /* its menu */
                          : self->control);
  g_clear_pointer(&self->shown, g_free);
  graft_draft_restore(self->draft, self->option);
}

static void
add_line(gpointer owner, const char *path)
{
  GraftOptionRow *self = owner;
  g_autofree char *before = graft_options_get(self->draft->options, self->option);
  g_autofree char *text = g_strconcat(before, *before != '\0' ? "\n" : "", path, NULL);

  set_value(self, text);
}

static void
browse(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GraftOptionRow *self = GRAFT_OPTION_ROW(widget);

  graft_choose(self,
               g_str_equal(action, "row.choose-file") ? GRAFT_CHOOSE_FILE : GRAFT_CHOOSE_FOLDER,
               _(self->option->label), NULL, self->lines != NULL ? add_line : set_value);
}

static void
use_file(GtkWidget *widget, const char *action, GVariant *parameter)
{
  set_value(widget, g_variant_get_bytestring(parameter));
}

/* A model that lies in ComfyUI's folders has its other parts nearby. */
static void
fill_menu(GtkMenuButton *button, gpointer data)
{
  GraftOptionRow *self = data;
  gboolean vae = g_str_equal(self->option->key, "vae");
  g_auto(GStrv) files = graft_catalogue_list_networks(
    vae || g_str_has_prefix(self->option->key, "text-encoder") ? self->draft->options->model : NULL,
    vae ? GRAFT_NETWORK_VAE : GRAFT_NETWORK_TEXT_ENCODER);
  g_autoptr(GMenu) nearby = g_menu_new(), menu = g_menu_new();

  g_menu_append(menu, _("Choose a _File…"), "row.choose-file");
  g_menu_append(menu, _("Choose a F_older…"), "row.choose-folder");
  for (char **file = files; *file != NULL; file++) {
    g_autofree char *name = g_filename_display_basename(*file);
    g_autoptr(GString) label = g_string_new(name);

    g_string_replace(label, "_", "__", 0); /* or it would mark a mnemonic */

    g_autoptr(GMenuItem) item = g_menu_item_new(label->str, NULL);
    g_menu_item_set_action_and_target_value(item, "row.use", g_variant_new_bytestring(*file));
    g_menu_append_item(nearby, item);
  }
  g_menu_prepend_section(menu, NULL, G_MENU_MODEL(nearby));
  gtk_menu_button_set_menu_model(button, G_MENU_MODEL(menu));
}

static GtkWidget *
new_browser(GraftOptionRow *self)
{
  if (self->option->type == GRAFT_OPTION_FOLDER)
    return graft_icon_button("folder-open-symbolic", _("Choose a Folder"), "row.choose-folder");
  if (self->option->type != GRAFT_OPTION_SOURCE)
    return graft_icon_button("document-open-symbolic", _("Choose a File"), "row.choose-file");

  const char *tooltip = _("Choose a File or Folder");
  g_autofree char *name = g_strconcat("choose-", self->option->key, NULL);
  GtkWidget *button = g_object_new(GTK_TYPE_MENU_BUTTON, "name", name, "icon-name",
                                   "folder-open-symbolic", "tooltip-text", tooltip, NULL);

  gtk_menu_button_set_create_popup_func(GTK_MENU_BUTTON(button), fill_menu, self, NULL);
  return graft_named(graft_centred(button), tooltip);
}

static GtkWidget *
new_control(GraftOptionRow *self)
{
  const GraftOption *option = self->option;

  if (option->flags & GRAFT_CONCEPTS)
    return graft_concept_button_bind(gtk_button_new(), self->draft);
  if (option->type == GRAFT_OPTION_SWITCH)
    return graft_on(gtk_switch_new(), "notify::active", on_edited, self);
  if (option->type == GRAFT_OPTION_CHOICE)
    return graft_on(gtk_drop_down_new(G_LIST_MODEL(gtk_string_list_new(NULL)), NULL),
                    "notify::selected", on_edited, self);
  if (option->type == GRAFT_OPTION_LINES) {
    self->lines = graft_on(gtk_text_buffer_new(NULL), "changed", on_edited, self);
    return graft_text_field(self->lines, _(option->label), 96);
  }

  /* Numbers are typed too: a spin button can show neither 1e-4 nor "auto". */
  GtkWidget *entry =
    g_object_new(GTK_TYPE_ENTRY, "placeholder-text",
                 counts_epochs(option) ? _("Off") : option->fallback, "width-chars", 9, NULL);
  if (option->type < GRAFT_OPTION_TEXT)
    g_object_set(entry, "max-width-chars", 9, "xalign", 1.0, NULL);
  return graft_on(entry, "changed", on_edited, self);
}

static GtkWidget *
lay_out(GraftOptionRow *self)
{
  const GraftOption *option = self->option;
  gboolean is_button = (option->flags & GRAFT_CONCEPTS) != 0;
  g_autofree char *help =
    is_button ? g_strdup(_("Further folders with their own repeats, weight, captions and more."))
              : g_strjoin(" ", _(option->help),
                          option->type == GRAFT_OPTION_LINES ? _("One on each line.") : NULL, NULL);
  GtkWidget *titles = graft_vbox(2, graft_label(_(option->label), NULL),
                                 graft_label(help, "caption dim-label"), self->unused, NULL);
  GtkWidget *line = graft_hbox(6, graft_hexpanded(graft_centred(titles)), NULL);
  GtkWidget *box = graft_styled(graft_vbox(6, line, NULL), "option");

  gtk_accessible_update_property(GTK_ACCESSIBLE(self->control), GTK_ACCESSIBLE_PROPERTY_DESCRIPTION,
                                 help, -1);
  if (option->type >= GRAFT_OPTION_TEXT && !is_button) { /* long values get a line of their own */
    line = graft_hbox(6, NULL);
    gtk_box_append(GTK_BOX(box), line);
    graft_hexpanded(self->control);
  }
  gtk_box_append(GTK_BOX(line), self->meaning);
  if (g_str_equal(option->key, "layers"))
    gtk_box_append(GTK_BOX(line), graft_layer_menu_new(self->draft, self->control));
  gtk_box_append(GTK_BOX(line), graft_centred(self->control));
  if (option->type >= GRAFT_OPTION_FOLDER || option->flags & GRAFT_PATHS)
    gtk_box_append(GTK_BOX(line), new_browser(self));
  gtk_box_append(GTK_BOX(line), self->reset);
  gtk_box_append(GTK_BOX(box), self->problem);
  return box;
}

GtkWidget *
graft_option_row_new(GraftDraft *draft, const GraftOption *option)
{
  GraftOptionRow *self =
    g_object_new(GRAFT_TYPE_OPTION_ROW, "activatable", FALSE, "focusable", FALSE, NULL);
  g_autofree char *reset_name = g_strconcat("restore-", option->key, NULL);

  self->draft = g_object_ref(draft);
  self->option = option;
  self->control = graft_named(new_control(self), _(option->label));
  self->reset = graft_on(
    graft_styled(graft_icon_button("edit-undo-symbolic", _("Clear"), NULL), "flat circular"),
    "clicked", on_reset, self);
  self->problem = graft_label("", "caption error");
  self->unused = graft_label("", "caption-heading");
  self->meaning = graft_styled(gtk_label_new(""), "dim-label numeric");
  gtk_widget_set_name(self->control, option->key);
  gtk_widget_set_name(self->reset, reset_name);
  gtk_list_box_row_set_child(GTK_LIST_BOX_ROW(self), lay_out(self));
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return GTK_WIDGET(self);
}

const GraftOption *
graft_option_row_option(GraftOptionRow *row)
{
  return row->option;
}

static void
graft_option_row_dispose(GObject *object)
{
  GraftOptionRow *self = GRAFT_OPTION_ROW(object);

  self->syncing = TRUE;
  g_clear_object(&self->draft);
  g_clear_object(&self->lines);
  g_clear_pointer(&self->shown, g_free);
  G_OBJECT_CLASS(graft_option_row_parent_class)->dispose(object);
}

static void
graft_option_row_class_init(GraftOptionRowClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_option_row_dispose;
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "row.choose-file", NULL, browse);
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "row.choose-folder", NULL, browse);
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "row.use", "ay", use_file);
}

static void
graft_option_row_init(GraftOptionRow *self)
{
}
