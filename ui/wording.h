/* The core names options by their keys, and the window by their labels. */
#pragma once

#include <glib.h>

/* How a list shows one of an option's choices. */
const char *graft_choice_title(const char *choice);

/* For an error, warning or notice of the core: "Set --layout kohya" names the field and the choice.
 * What it quotes stays as it is, since that may be a path, a caption or a command. Gives NULL for
 * NULL. */
char *graft_name_fields(const char *message);

/* For a sentence of an importer. That quotes our options by their keys, and its flags are another
 * trainer's. */
char *graft_name_imported_fields(const char *sentence);
