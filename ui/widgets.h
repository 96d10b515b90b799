/* Shorthand for putting pages together. No text that goes through here is read as markup. */
#pragma once

#include "compat.h"
#include "wording.h"

#include <glib/gi18n.h>

/* Lists of children end with NULL. */
GtkWidget *graft_hbox(int spacing, ...) G_GNUC_NULL_TERMINATED;
GtkWidget *graft_vbox(int spacing, ...) G_GNUC_NULL_TERMINATED;
void graft_remove_children(GtkWidget *parent); /* of a box, a list box, a flow box or a grid */

/* Each returns its widget. @classes are separated by spaces. */
GtkWidget *graft_styled(GtkWidget *widget, const char *classes);
GtkWidget *graft_named(GtkWidget *widget, const char *accessible_name);
GtkWidget *graft_centred(GtkWidget *widget); /* vertically */
GtkWidget *graft_hexpanded(GtkWidget *widget);
GtkWidget *graft_vexpanded(GtkWidget *widget);

/* A label wraps, and a line is cut short. */
GtkWidget *graft_label(const char *text, const char *classes);
GtkWidget *graft_line(const char *text, const char *classes);
void graft_label_printf(GtkWidget *label, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_label_show(GtkWidget *label, const char *text); /* hides it if @text is NULL or empty */
/* The same, for a message of the core. See graft_name_fields(). */
void graft_label_show_message(GtkWidget *label, const char *message);

GtkWidget *graft_button(const char *label, const char *action, const char *classes);
GtkWidget *graft_icon_button(const char *icon, const char *tooltip, const char *action);
GtkWidget *graft_menu_button(const char *icon, const char *tooltip, GMenu *menu); /* takes @menu */

/* Calls @callback with @owner alone, for as long as that exists. Returns @instance. */
gpointer graft_connect(gpointer instance, const char *signal, GCallback callback, gpointer owner);
#define graft_on(instance, signal, callback, owner) \
  graft_connect(instance, signal, G_CALLBACK(callback), owner)

/* A menu from labels and actions in turn. An empty label starts a section. */
GMenu *graft_menu(const char *label, ...) G_GNUC_NULL_TERMINATED;

/* Works wherever the focus is, while @widget is shown. */
void graft_add_shortcut(GtkWidget *widget, const char *trigger, const char *action);

/* Calls @dropped with @owner when a file or folder is dropped on @widget, which it returns. */
GtkWidget *graft_on_drop(GtkWidget *widget, GraftChosen dropped, gpointer owner);

/* The same, once for each folder that is dropped or that holds dropped files. */
GtkWidget *graft_on_dropped_folders(GtkWidget *widget, GraftChosen dropped, gpointer owner);
char *graft_folder_of(const char *path); /* itself, if it is one */

GtkWidget *graft_list(void);
GtkWidget *graft_row(const char *title, const char *subtitle);
GtkWidget *graft_section(const char *title, GtkWidget *content);
GtkWidget *graft_scrolled(GtkWidget *child);

/* @panel is beside @page, or below it where that would be cramped. Both must scroll. */
GtkWidget *graft_with_side_panel(GtkWidget *page, GtkWidget *panel);

/* A page that scrolls, and is never wider than is pleasant to read. */
GtkWidget *graft_column(GtkWidget *content);
GtkWidget *graft_status_page(const char *icon, const char *title, const char *description,
                             GtkWidget *child);

/* A field for several lines, which Tab leaves. */
GtkWidget *graft_text_field(GtkTextBuffer *buffer, const char *accessible_name, int height);
char *graft_buffer_text(GtkTextBuffer *buffer);

/* A window of its own over that of @parent, which Escape closes. */
GtkWindow *graft_sheet(GtkWidget *parent, const char *title, GtkWidget *header, GtkWidget *content,
                       int width, int height);
void graft_close_sheets(void);

void graft_toast(GtkWidget *widget, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_show_error(GtkWidget *widget, const char *heading, const GError *error);

/* For display: valid UTF-8, with ~ for the home folder. */
char *graft_short_path(const char *path);

/* The window's settings. The schema is Graft's own copy, so an uninstalled build has them too. */
GSettings *graft_settings(void);
