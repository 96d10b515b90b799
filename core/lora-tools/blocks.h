/* The blocks that a LoRA's layers are in, and the strengths that --blocks gives them. */
#pragma once

#include "base/error.h"

#define GRAFT_OTHER_BLOCK "other"

/* For a layer's path, or for the name that a file has for it. */
char *graft_block_of(const char *name);

/* For each of the @blocks, a set of names, its strength as a double. @text may be NULL. A pattern
 * that matches no block is an error, and of several that match one the last counts. */
GHashTable *graft_blocks_parse(const char *text, GHashTable *blocks, GError **error);
