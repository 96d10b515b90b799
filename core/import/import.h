/* Other trainers' settings as Graft's options. Formats are told by content, and no path need exist.
 * Settings whose meaning cannot be known are refused. */
#pragma once

#include "import/result.h"

/* @encoding is that of text that is not Unicode, or NULL. */
GraftImport *graft_import_file(const char *path, const char *encoding, GError **error);

/* Relative paths start at @base_folder, or at the working folder if that is NULL. */
GraftImport *graft_import_text(const char *text, const char *base_folder, GError **error);

/* Whether @path looks like another trainer's file rather than a preset. */
gboolean graft_import_is_foreign(const char *path);
