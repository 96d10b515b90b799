/* Bringing in another trainer's settings: reading them in the background, and saying what became of
 * them. Each calls @accepted with @owner, a widget, once the person has read that and goes on. */
#pragma once

#include "options/options.h"
#include "view.h"

/* @preset is the file if it has turned out to be one of Graft's own, and otherwise NULL. */
typedef void (*GraftImported)(gpointer owner, const GraftOptions *options, const char *preset);

void graft_importing_open(gpointer owner, const char *path, GraftImported accepted);

/* Asks for a command line, or the text of such a file. */
void graft_importing_paste(gpointer owner, GraftImported accepted);
