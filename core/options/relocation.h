/* Finding a run's files again after its project has been moved, renamed or copied. */
#pragma once

#include "options/options.h"

/* The folder @from is now at @to. Each path that has come along, as graft_path_follow() judges it,
 * is changed to its new place, and the others stay. */
void graft_options_relocate(GraftOptions *options, const char *from, const char *to);

/* The first file or folder that @options read and that does not exist, or NULL. */
char *graft_options_find_missing(const GraftOptions *options);
