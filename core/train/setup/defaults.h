/* What suits a goal and a model: starting options from the built-in presets, and which options have
 * any effect. */
#pragma once

#include "models/loader.h"
#include "options/options.h"

#define GRAFT_GOAL_EDIT "edit"
#define GRAFT_GOAL_MOTION "motion"
#define GRAFT_GOAL_ROBOT "robot"

/* The preset of @goal, which is "person", "object", "style" or GRAFT_GOAL_EDIT, under that of
 * @family, which is a family's name or GRAFT_PRACTICE_MODEL. @images may be 0, if that is not
 * known yet. Options that are not advised keep their defaults. */
GraftOptions *graft_default_options(const char *goal, const char *family, guint images,
                                    GError **error);

/* The keys of the options that mean nothing to @model. Free only the array. */
const char **graft_list_unused_options(const GraftModel *model);

/* Adds a warning for each of the @given options that is set and yet has no effect. */
void graft_warn_of_unused_options(const GraftOptions *given, const GraftModel *model,
                                  GPtrArray *warnings);
