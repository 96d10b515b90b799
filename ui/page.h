/* A column that scrolls, and is never wider than is pleasant to read. A template may give it
 * children, a "title" and an "introduction". */
#pragma once

#include "widgets.h"

#define GRAFT_TYPE_PAGE (graft_page_get_type())
G_DECLARE_FINAL_TYPE(GraftPage, graft_page, GRAFT, PAGE, AdwBin)

GtkWidget *graft_page_new(GtkWidget *child);
