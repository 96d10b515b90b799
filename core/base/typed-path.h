/* Paths that were written down on another system. */
#pragma once

#include <glib.h>

/* Whether @text starts as only Windows would: with a drive, or with a backslash after dots. */
gboolean graft_path_is_from_windows(const char *text);

/* As graft_path_resolve(), but where nothing has that name it tries slashes for backslashes. A
 * drive becomes a folder at the top, such as "/C:". */
char *graft_path_resolve_typed(const char *text, const char *base);
