/* Tables of captions, in CSV, JSON or JSON Lines. */
#pragma once

#include "dataset/metadata-rows.h"

/* @text is from the file at @path, whose extension gives the format. The paths in it start at
 * @folder, which is absolute. */
GraftMetadata *graft_metadata_parse(const char *text, const char *path, const char *folder);
void graft_metadata_free(GraftMetadata *metadata);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMetadata, graft_metadata_free)

/* The caption in the JSON file of one image; "" if it has none. */
char *graft_metadata_parse_caption(const char *text, const char *path, GError **error);
