/* Where a path leads, and where it would lead after a move. */
#pragma once

#include <glib.h>

/* As g_canonicalize_filename(), but ".." after a link leads where the system takes it: to the
 * parent of the link's target. Other links keep their names. */
char *graft_path_absolute(const char *path, const char *base);

/* What lies from @to as @path lies from @from, if it is there and has taken the place of @path:
 * either @path is gone, or this is a copy of it. Otherwise NULL. All three are absolute. */
char *graft_path_follow(const char *path, const char *from, const char *to);
