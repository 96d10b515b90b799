/* GraftHome, a view of the queue, is the first page: ways to begin, and the projects so far. */
#pragma once

#include "view.h"

/* Offers to go back to a project that is being set up. */
void graft_home_set_has_draft(GtkWidget *home, gboolean has_draft);
