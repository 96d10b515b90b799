/* Other trainers' settings as Graft's options. Formats are told by content, and no path need exist.
 * Settings whose meaning cannot be known are refused. */
#pragma once

#include "options/options.h"

#define GRAFT_MAX_IMPORT_BYTES (4 * GRAFT_MIB)

typedef struct {
  GraftOptions *options;
  const char *source;           /* such as "OneTrainer" */
  GPtrArray *changed, *dropped; /* sentences */
  char *untrainable; /* if Graft cannot train the model, the first of @dropped; else NULL */
} GraftImport;

/* @encoding is that of text that is not Unicode, or NULL. */
GraftImport *graft_import_file(const char *path, const char *encoding, GError **error);

/* Relative paths start at @base_folder, or at the working folder if that is NULL. */
GraftImport *graft_import_text(const char *text, const char *base_folder, GError **error);

void graft_import_free(GraftImport *import);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftImport, graft_import_free)

/* Whether @path looks like another trainer's file rather than a preset. */
gboolean graft_import_is_foreign(const char *path);

/* Both lists under headings, each line starting with @margin. It is empty if they are. */
char *graft_import_report(const GraftImport *import, const char *margin);

/* The text of a preset that would lie in @folder, with the report as comments. */
char *graft_import_to_preset(const GraftImport *import, const char *folder, GError **error);
