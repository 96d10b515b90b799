/* A run on the first page. Those that wait can be dragged onto each other. */
#pragma once

#include "job/queue.h"
#include "widgets.h"

GtkWidget *graft_project_row_new(gpointer run, gpointer queue);

/* It follows its run by itself, but not the queue or the clock. */
void graft_project_row_refresh(GtkWidget *row);

/* Whether the run's title, model, folder, trigger word and state have every word of @query. */
gboolean graft_project_matches(const GraftRun *run, const char *query);
