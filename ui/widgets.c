#include "widgets.h"

#include "base/host.h"
#include "build-config.h"

#define TOAST_STRIP 58 /* a toast's height, with its margins in style.css */

GtkWidget *
graft_box(GtkOrientation orientation, int spacing, GtkWidget *const *children)
{
  GtkWidget *box = gtk_box_new(orientation, spacing);

  while (*children != NULL)
    gtk_box_append(GTK_BOX(box), *children++);
  return box;
}

void
graft_remove_children(GtkWidget *parent)
{
  for (GtkWidget *child; (child = gtk_widget_get_first_child(parent)) != NULL;) {
    if (GTK_IS_LIST_BOX(parent))
      gtk_list_box_remove(GTK_LIST_BOX(parent), child);
    else
      gtk_widget_unparent(child);
  }
}

GtkWidget *
graft_styled(GtkWidget *widget, const char *classes)
{
  g_auto(GStrv) names = g_strsplit(classes != NULL ? classes : "", " ", -1);

  for (char **name = names; *name != NULL; name++)
    gtk_widget_add_css_class(widget, *name);
  return widget;
}

void
graft_set_style(GtkWidget *widget, const char *class, gboolean on)
{
  (on ? gtk_widget_add_css_class : gtk_widget_remove_css_class)(widget, class);
}

GtkWidget *
graft_named(GtkWidget *widget, const char *accessible_name)
{
  gtk_accessible_update_property(GTK_ACCESSIBLE(widget), GTK_ACCESSIBLE_PROPERTY_LABEL,
                                 accessible_name, -1);
  return widget;
}

GtkWidget *
graft_centred(GtkWidget *widget)
{
  gtk_widget_set_valign(widget, GTK_ALIGN_CENTER);
  return widget;
}

GtkWidget *
graft_hexpanded(GtkWidget *widget)
{
  gtk_widget_set_hexpand(widget, TRUE);
  return widget;
}

static GtkWidget *
align_to_start(GtkWidget *label)
{
  if (gtk_label_get_xalign(GTK_LABEL(label)) == 0.5F) /* a template has not set it */
    gtk_label_set_xalign(GTK_LABEL(label), 0);
  return label;
}

GtkWidget *
graft_as_paragraph(GtkWidget *label)
{
  /* A hyphen would falsify a path, and trying one at every letter makes measuring slow. */
  g_autoptr(PangoAttrList) attributes = pango_attr_list_new();

  pango_attr_list_insert(attributes, pango_attr_insert_hyphens_new(FALSE));
  g_object_set(label, "wrap", TRUE, "wrap-mode", PANGO_WRAP_WORD_CHAR, "attributes", attributes,
               NULL);
  return align_to_start(label);
}

GtkWidget *
graft_as_line(GtkWidget *label)
{
  g_object_set(label, "ellipsize", PANGO_ELLIPSIZE_END, "single-line-mode", TRUE, NULL);
  return align_to_start(label);
}

void
graft_label_show(GtkWidget *label, const char *text)
{
  g_autofree char *valid = g_utf8_make_valid(text != NULL ? text : "", -1);

  if (!g_str_equal(valid, gtk_label_get_text(GTK_LABEL(label))))
    gtk_label_set_text(GTK_LABEL(label), valid);
  gtk_widget_set_visible(label, *valid != '\0');
}

void
graft_label_show_message(GtkWidget *label, const char *message)
{
  g_autofree char *text = graft_name_fields(message);

  graft_label_show(label, text);
}

void
graft_label_printf(GtkWidget *label, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *text = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  graft_label_show(label, text);
}

GtkWidget *
graft_question_check_button(const char *mnemonic, gboolean is_active)
{
  GtkWidget *button = g_object_new(GTK_TYPE_CHECK_BUTTON, "label", mnemonic, "use-underline", TRUE,
                                   "active", is_active, NULL);
  GtkEventController *controller = gtk_shortcut_controller_new();

  gtk_event_controller_set_propagation_phase(controller, GTK_PHASE_CAPTURE);
  gtk_shortcut_controller_add_shortcut(
    GTK_SHORTCUT_CONTROLLER(controller),
    gtk_shortcut_new(gtk_shortcut_trigger_parse_string("Return|KP_Enter"),
                     gtk_named_action_new("default.activate")));
  gtk_widget_add_controller(button, controller);
  return button;
}

GtkWidget *
graft_icon_button(const char *icon, const char *tooltip, const char *action)
{
  GtkWidget *button = g_object_new(GTK_TYPE_BUTTON, "icon-name", icon, "tooltip-text", tooltip,
                                   "action-name", action, NULL);
  return graft_named(graft_centred(button), tooltip);
}

gpointer
graft_connect(gpointer instance, const char *signal, GCallback callback, gpointer owner)
{
  g_signal_connect_object(instance, signal, callback, owner, G_CONNECT_SWAPPED);
  return instance;
}

void
graft_add_shortcut(GtkWidget *widget, const char *trigger, const char *action)
{
  GtkShortcutController *controller = GTK_SHORTCUT_CONTROLLER(gtk_shortcut_controller_new());

  if (g_str_has_suffix(trigger, "Return")) /* or a text field would take it */
    gtk_event_controller_set_propagation_phase(GTK_EVENT_CONTROLLER(controller), GTK_PHASE_CAPTURE);
  gtk_shortcut_controller_set_scope(controller, GTK_SHORTCUT_SCOPE_MANAGED);
  gtk_shortcut_controller_add_shortcut(
    controller,
    gtk_shortcut_new(gtk_shortcut_trigger_parse_string(trigger), gtk_named_action_new(action)));
  gtk_widget_add_controller(widget, GTK_EVENT_CONTROLLER(controller));
}

typedef struct {
  GraftChosen dropped;
  gpointer owner;
  gboolean as_folders;
} Drop;

char *
graft_folder_of(const char *path)
{
  return g_file_test(path, G_FILE_TEST_IS_DIR) ? g_strdup(path) : g_path_get_dirname(path);
}

static gboolean
on_dropped(GtkDropTarget *target, const GValue *value, double x, double y, const Drop *drop)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  for (const GSList *file = g_value_get_boxed(value); file != NULL; file = file->next) {
    const char *path = g_file_peek_path(file->data);
    g_autofree char *taken =
      path != NULL && drop->as_folders ? graft_folder_of(path) : g_strdup(path);

    if (taken != NULL && g_hash_table_add(seen, g_strdup(taken)))
      drop->dropped(drop->owner, taken);
    if (taken != NULL && !drop->as_folders)
      return TRUE;
  }
  return g_hash_table_size(seen) > 0;
}

GtkWidget *
graft_on_drop(GtkWidget *widget, gboolean as_folders, GraftChosen dropped, gpointer owner)
{
  GtkDropTarget *target = gtk_drop_target_new(GDK_TYPE_FILE_LIST, GDK_ACTION_COPY);
  Drop *drop = g_memdup2(&(Drop){dropped, owner, as_folders}, sizeof *drop);

  g_object_set_data_full(G_OBJECT(target), "drop", drop, g_free);
  g_signal_connect(target, "drop", G_CALLBACK(on_dropped), drop);
  gtk_widget_add_controller(widget, GTK_EVENT_CONTROLLER(target));
  return widget;
}

GtkWidget *
graft_list(void)
{
  return graft_styled(g_object_new(GTK_TYPE_LIST_BOX, "selection-mode", GTK_SELECTION_NONE,
                                   "valign", GTK_ALIGN_START, NULL),
                      "boxed-list");
}

GtkWidget *
graft_row(const char *title, const char *subtitle)
{
  GtkWidget *row = g_object_new(ADW_TYPE_ACTION_ROW, "use-markup", FALSE, NULL);

  g_object_set(row, "title", title, "subtitle", subtitle != NULL ? subtitle : "", NULL);
  return row;
}

GtkWidget *
graft_section(const char *title, GtkWidget *content)
{
  g_autofree char *escaped = g_markup_escape_text(title, -1);
  GtkWidget *group = g_object_new(ADW_TYPE_PREFERENCES_GROUP, "title", escaped, NULL);

  adw_preferences_group_add(ADW_PREFERENCES_GROUP(group), content);
  return group;
}

void
graft_menu_button_set_list(GtkWidget *button, GtkWidget *list, GCallback fill, gpointer owner)
{
  GtkWidget *scrolled = graft_scrolled(list);
  GtkWidget *popover = g_object_new(GTK_TYPE_POPOVER, "child", scrolled, NULL);

  g_object_set(scrolled, "propagate-natural-height", TRUE, "max-content-height", 340,
               "width-request", 240, NULL);
  gtk_menu_button_set_popover(GTK_MENU_BUTTON(button), graft_on(popover, "show", fill, owner));
}

GtkWidget *
graft_scrolled(GtkWidget *child)
{
  return g_object_new(GTK_TYPE_SCROLLED_WINDOW, "hscrollbar-policy", GTK_POLICY_NEVER, "vexpand",
                      TRUE, "child", child, NULL);
}

GtkWidget *
graft_text_field(GtkTextBuffer *buffer, const char *accessible_name, int height)
{
  GtkWidget *view = g_object_new(GTK_TYPE_TEXT_VIEW, "buffer", buffer, "wrap-mode",
                                 GTK_WRAP_WORD_CHAR, "accepts-tab", FALSE, NULL);

  return graft_styled(g_object_new(GTK_TYPE_SCROLLED_WINDOW, "hscrollbar-policy", GTK_POLICY_NEVER,
                                   "height-request", height, "child",
                                   graft_named(view, accessible_name), NULL),
                      "text-field");
}

char *
graft_buffer_text(GtkTextBuffer *buffer)
{
  char *text = NULL;

  g_object_get(buffer, "text", &text, NULL);
  return text;
}

GtkWindow *
graft_sheet(GtkWidget *parent, const char *title, GtkWidget *content, int width, int height)
{
  GtkWidget *root = GTK_WIDGET(gtk_widget_get_root(parent));
  int room[2] = {gtk_widget_get_width(root), gtk_widget_get_height(root)};

  if (room[0] == 0) /* it has not been shown yet */
    gtk_window_get_default_size(GTK_WINDOW(root), &room[0], &room[1]);

  GtkWindow *sheet = g_object_new(
    ADW_TYPE_WINDOW, "name", "sheet", "title", title, "modal", TRUE, "transient-for", root,
    "destroy-with-parent", TRUE, "default-width", MIN(width, MAX(room[0] - 30, 480)),
    "default-height", MIN(height, MAX(room[1] - 30, 480)), "content", content, NULL);

  graft_add_shortcut(GTK_WIDGET(sheet), "Escape", "window.close");
  gtk_window_present(sheet);
  return sheet;
}

void
graft_close_sheets(void)
{
  g_autoptr(GList) windows = gtk_window_list_toplevels();

  for (GList *link = windows; link != NULL; link = link->next) {
    if (g_str_equal(gtk_widget_get_name(link->data), "sheet")) {
      gtk_window_destroy(link->data);
      graft_close_sheets(); /* its own dialogs went with it, so the list is out of date */
      return;
    }
  }
}

/* A toast gets a strip of its own below the page, so that it covers no control. */
static void
count_toasts(GtkWidget *overlay, int change)
{
  GtkWidget *page = adw_toast_overlay_get_child(ADW_TOAST_OVERLAY(overlay));
  int *count = g_object_get_data(G_OBJECT(overlay), "toasts");

  if (count == NULL)
    g_object_set_data_full(G_OBJECT(overlay), "toasts", count = g_new0(int, 1), g_free);
  *count += change;
  if (page != NULL)
    gtk_widget_set_margin_bottom(page, *count > 0 ? TOAST_STRIP : 0);
}

static void
on_toast_dismissed(GtkWidget *overlay)
{
  count_toasts(overlay, -1);
}

void
graft_toast(GtkWidget *widget, const char *format, ...)
{
  GtkWidget *overlay = gtk_widget_get_ancestor(widget, ADW_TYPE_TOAST_OVERLAY);
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *text = g_strdup_vprintf(format, arguments);
  va_end(arguments);

  g_autofree char *valid = g_utf8_make_valid(text, -1), *escaped = g_markup_escape_text(valid, -1);
  if (overlay == NULL)
    return;
  count_toasts(overlay, 1);
  adw_toast_overlay_add_toast(
    ADW_TOAST_OVERLAY(overlay),
    graft_on(adw_toast_new(escaped), "dismissed", on_toast_dismissed, overlay));
}

void
graft_show_error(GtkWidget *widget, const char *heading, const GError *error)
{
  g_autofree char *message = graft_name_fields(error->message);

  graft_ask(widget, heading, message, NULL, NULL, NULL);
}

char *
graft_short_path(const char *path)
{
  gsize home = strlen(g_get_home_dir());
  gboolean inside = home > 1 && g_str_has_prefix(path, g_get_home_dir()) && path[home] == '/';
  g_autofree char *shortened = g_strconcat(inside ? "~" : "", inside ? path + home : path, NULL);

  return g_utf8_make_valid(shortened, -1);
}

GSettings *
graft_settings(void)
{
  static GSettings *settings;

  if (settings == NULL) {
    g_autofree char *compiled = graft_host_data_path("gschemas.compiled"),
                    *folder = g_path_get_dirname(compiled);
    g_autoptr(GSettingsSchemaSource) source =
      g_settings_schema_source_new_from_directory(folder, NULL, FALSE, NULL);
    g_autoptr(GSettingsSchema) schema =
      source != NULL ? g_settings_schema_source_lookup(source, GRAFT_APP_ID, FALSE) : NULL;

    settings =
      schema != NULL ? g_settings_new_full(schema, NULL, NULL) : g_settings_new(GRAFT_APP_ID);
  }
  return settings;
}
