/* The user's own recipes: presets without a dataset, in $XDG_DATA_HOME/graft/recipes/GOAL/. */
#pragma once

#include "options/options.h"

/* Whether a recipe holds it. It has nothing of one dataset, of one run's folder or of the device.
 */
gboolean graft_option_is_in_recipe(const GraftOption *option);

char *graft_saved_recipe_path(const char *goal, const char *name);

/* The names of those for @goal, sorted. */
GStrv graft_saved_recipe_list(const char *goal);

/* It replaces one of the same goal and name. */
gboolean graft_saved_recipe_write(const GraftOptions *options, const char *goal, const char *name,
                                  GError **error);
