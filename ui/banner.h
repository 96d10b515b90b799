/* Warnings, each in a banner of its own that can be dismissed. */
#pragma once

#include "widgets.h"

/* Makes @box show the core's @warnings, one on each line, but for those that were dismissed there.
 * It is hidden while it has none. @warnings may be NULL. */
void graft_banners_show(GtkWidget *box, const char *warnings);
