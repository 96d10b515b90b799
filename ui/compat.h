/* The few things that GTK 4.10 and libadwaita 1.5 replaced. The rest of the window uses only what
 * works from GTK 4.8 and libadwaita 1.2 on. */
#pragma once

#include <adwaita.h>

typedef enum {
  GRAFT_CHOOSE_FOLDER,
  GRAFT_CHOOSE_FILE,
  GRAFT_CHOOSE_NEW_FILE,
  GRAFT_CHOOSE_SETTINGS, /* a file that a project can start from */
} GraftChoice;

typedef void (*GraftChosen)(gpointer owner, const char *path);

/* Calls @chosen with @owner, a widget, unless the person cancels. @name suggests one for a new
 * file. */
void graft_choose(gpointer owner, GraftChoice kind, const char *title, const char *name,
                  GraftChosen chosen);

/* Asks whether to do @action, and calls @confirmed with @owner, a widget, and @extra if so. @extra
 * is a widget to show, or NULL. Without an action it only informs. */
void graft_ask(gpointer owner, const char *heading, const char *body, GtkWidget *extra,
               const char *action, void (*confirmed)(gpointer owner, GtkWidget *extra));

/* The same for an action that loses something, which Enter therefore does not choose. */
void graft_ask_to_destroy(gpointer owner, const char *heading, const char *body, const char *action,
                          void (*confirmed)(gpointer owner, GtkWidget *extra));

void graft_show_about(GtkWindow *parent);
void graft_show_folder(GtkWidget *parent, const char *folder); /* or a file */
GdkRGBA graft_text_colour(GtkWidget *widget);
