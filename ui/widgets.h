/* Shorthand for the widgets that are built from data. Fixed layouts are templates; see view.h.
 * No text that goes through here is read as markup. */
#pragma once

#include "compat.h"
#include "wording.h"

#include <glib/gi18n.h>

/* Lists of children end with NULL. */
GtkWidget *graft_box(GtkOrientation orientation, int spacing, GtkWidget *const *children);
#define graft_hbox(spacing, ...) \
  graft_box(GTK_ORIENTATION_HORIZONTAL, spacing, (GtkWidget *[]){__VA_ARGS__})
#define graft_vbox(spacing, ...) \
  graft_box(GTK_ORIENTATION_VERTICAL, spacing, (GtkWidget *[]){__VA_ARGS__})
void graft_remove_children(GtkWidget *parent); /* of a box, a list box or a grid */

/* Each returns its widget. @classes are separated by spaces. */
GtkWidget *graft_styled(GtkWidget *widget, const char *classes);
GtkWidget *graft_named(GtkWidget *widget, const char *accessible_name);
GtkWidget *graft_centred(GtkWidget *widget); /* vertically */
GtkWidget *graft_hexpanded(GtkWidget *widget);

void graft_set_style(GtkWidget *widget, const char *class, gboolean on);

/* A string that a template may set. */
#define graft_install_text_property(class, id, name)         \
  g_object_class_install_property(G_OBJECT_CLASS(class), id, \
                                  g_param_spec_string(name, NULL, NULL, NULL, G_PARAM_WRITABLE))

/* A paragraph wraps, and a line is cut short. */
GtkWidget *graft_as_paragraph(GtkWidget *label);
GtkWidget *graft_as_line(GtkWidget *label);
#define graft_label(text, classes) graft_styled(graft_as_paragraph(gtk_label_new(text)), classes)
#define graft_line(text, classes) graft_styled(graft_as_line(gtk_label_new(text)), classes)

void graft_label_printf(GtkWidget *label, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_label_show(GtkWidget *label, const char *text); /* hides it if @text is NULL or empty */
/* The same, for a message of the core. See graft_name_fields(). */
void graft_label_show_message(GtkWidget *label, const char *message);

/* For a question: Enter answers that, where it would otherwise toggle the button. */
GtkWidget *graft_question_check_button(const char *mnemonic, gboolean is_active);
GtkWidget *graft_icon_button(const char *icon, const char *tooltip, const char *action);
/* Its popover has @list. @fill is called with @owner and the popover each time that opens. */
void graft_menu_button_set_list(GtkWidget *button, GtkWidget *list, GCallback fill, gpointer owner);

/* Calls @callback with @owner alone, for as long as that exists. Returns @instance. */
gpointer graft_connect(gpointer instance, const char *signal, GCallback callback, gpointer owner);
#define graft_on(instance, signal, callback, owner) \
  graft_connect(instance, signal, G_CALLBACK(callback), owner)

/* Works wherever the focus is, while @widget is shown. */
void graft_add_shortcut(GtkWidget *widget, const char *trigger, const char *action);

/* Calls @dropped with @owner for the first path that is dropped on @widget, which it returns. With
 * @as_folders it does so for each folder that is dropped or that holds dropped files. */
GtkWidget *graft_on_drop(GtkWidget *widget, gboolean as_folders, GraftChosen dropped,
                         gpointer owner);
char *graft_folder_of(const char *path); /* itself, if it is one */

GtkWidget *graft_list(void);
GtkWidget *graft_row(const char *title, const char *subtitle);
GtkWidget *graft_section(const char *title, GtkWidget *content);
GtkWidget *graft_scrolled(GtkWidget *child);

/* Puts the last child of @box beside the first, or below it where that would be cramped. Both must
 * scroll. */
void graft_lay_out_side_panel(GtkWidget *box);

/* A field for several lines, which Tab leaves. */
GtkWidget *graft_text_field(GtkTextBuffer *buffer, const char *accessible_name, int height);
char *graft_buffer_text(GtkTextBuffer *buffer);

/* A window of its own over that of @parent, which Escape closes. @content has a header bar. */
GtkWindow *graft_sheet(GtkWidget *parent, const char *title, GtkWidget *content, int width,
                       int height);
void graft_close_sheets(void);

void graft_toast(GtkWidget *widget, const char *format, ...) G_GNUC_PRINTF(2, 3);
void graft_show_error(GtkWidget *widget, const char *heading, const GError *error);

#define graft_format_size(bytes) g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS)

/* For display: valid UTF-8, with ~ for the home folder. */
char *graft_short_path(const char *path);

/* The window's settings. The schema is Graft's own copy, so an uninstalled build has them too. */
GSettings *graft_settings(void);
