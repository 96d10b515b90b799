/* The example: drawn mushrooms, which the practice model has never seen. */
#pragma once

#include "base/error.h"

/* Writes the images and example.graft into @folder, leaving any of them that exist as they are.
 * Returns the preset's path. */
char *graft_example_write(const char *folder, GError **error);
