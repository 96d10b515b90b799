/* Good starting options for a goal, a family and a number of pictures, from the built-in presets.
 */
#pragma once

#include "train/options.h"

/* @goal is "person", "object" or "style". @family is a family's name, or NULL for the first.
 * @pictures may be 0, if that is not known yet. Options that are not advised keep their defaults.
 */
GraftOptions *graft_advise(const char *goal, const char *family, guint pictures, GError **error);
