/* Works the real window as a person would: finds what is on screen, and presses or types. */
#pragma once

#include "application.h"
#include "setup/wizard.h"
#include "window.h"

/* desktop.c */
void desktop_start(void);
int desktop_count_notifications(void);
gboolean desktop_may_suspend(void);

/* hub.c: each answers from the main loop, and points Graft at itself. */
GObject *hub_start(const char *model);
GObject *nvidia_start(const char *folder);

/* Starts the application and shows its window. Quitting closes both. */
void launch(void);
void quit(void);
GtkWidget *window(void);
GraftQueue *queue(void);
GraftRun *newest_run(void);

#define PATIENCE (90 * G_TIME_SPAN_SECOND)

/* Runs the main loop until @condition holds, or fails when patience runs out. */
#define AWAIT(condition)                                                          \
  for (gint64 deadline = g_get_monotonic_time() + PATIENCE; !(condition); turn()) \
  g_assert_true(g_get_monotonic_time() < deadline && #condition)
void turn(void);
void linger(int milliseconds);

/* The first widget on screen, in the newest window that has one, with this name, or this text as
 * its label or tooltip. find() gives NULL if there is none, and see() waits for one. */
GtkWidget *find(const char *name_or_text);
GtkWidget *see(const char *name_or_text);
gboolean screen_says(const char *part);
int count_named(const char *name);

/* Presses the button, or activates the row, that holds the widget, once it is sensitive. */
void press(const char *name_or_text);
void type(const char *name, const char *text);
void choose(const char *name, guint position);
void act(const char *name, const char *action);

void drop(const char *path); /* on the window */
void drop_on(GtkWidget *widget, const char *path);
void drop_all_on(GtkWidget *widget, const char *const *paths);
void press_key(const char *name, guint key);
void drag_on(GtkWidget *widget, const graphene_point_t *points, int count);

/* Answers the dialog that is open. */
void answer(const char *response);

/* Answers the file chooser that is open for saving. */
void save_as(const char *path);

/* Fails if a label on @page names an option as the command line does. */
void assert_no_flags(GtkWidget *page);

/* The draft, once it has been checked. The wizard must then show no flag. */
GraftDraft *settled_draft(void);

/* Of the window that holds @widget, as PNG. */
void save_screenshot(GtkWidget *widget, const char *path);
