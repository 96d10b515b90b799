/* Paths that were written down on another system, or before their folder moved. */
#pragma once

#include <glib.h>

/* Whether @text starts as only Windows would: with a drive, or with a backslash after dots. */
gboolean graft_path_is_from_windows(const char *text);

/* As graft_path_resolve(), but where nothing has that name it tries slashes for backslashes. A
 * drive becomes a folder at the top, such as "/C:". */
char *graft_path_resolve_typed(const char *text, const char *base);

/* Replaces @path with its place now that the folder @from has moved to @to, if that place exists,
 * and either @path is gone or the place is a copy of it. All three are absolute. */
void graft_path_follow(char **path, const char *from, const char *to);
