/* The first page: ways to begin, and the projects so far. */
#pragma once

#include "view.h"

GType graft_home_get_type(void); /* a view of the queue */

/* Offers to go back to a project that is being set up. */
void graft_home_set_has_draft(GtkWidget *home, gboolean has_draft);
