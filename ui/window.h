/* The main window. It only moves between its three pages, which do the work. */
#pragma once

#include "job/queue.h"
#include "widgets.h"

#define GRAFT_TYPE_WINDOW (graft_window_get_type())
G_DECLARE_FINAL_TYPE(GraftWindow, graft_window, GRAFT, WINDOW, AdwApplicationWindow)

GraftWindow *graft_window_new(GtkApplication *application, GraftQueue *queue);

/* A preset, another trainer's settings, a LoRA that Graft made, a run folder, a folder of images,
 * or one of those images. */
void graft_window_open(GraftWindow *window, const char *path);
