/* The first page: ways to begin, and the projects so far. */
#pragma once

#include "job/queue.h"
#include "widgets.h"

GtkWidget *graft_home_new(GraftQueue *queue);

/* Offers to go back to a project that is being set up. */
void graft_home_set_has_draft(GtkWidget *home, gboolean has_draft);
