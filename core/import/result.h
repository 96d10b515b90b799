/* What an import gives: options, and notes on what was changed or not carried over. */
#pragma once

#include "options/options.h"

#define GRAFT_MAX_IMPORT_BYTES (4 * GRAFT_MIB)

typedef struct {
  GraftOptions *options;
  const char *source;           /* such as "OneTrainer" */
  GPtrArray *changed, *dropped; /* sentences */
  char *untrainable; /* if Graft cannot train the model, the first of @dropped; else NULL */
} GraftImport;

void graft_import_free(GraftImport *import);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftImport, graft_import_free)

/* Both lists under headings, each line starting with @margin. It is empty if they are. */
char *graft_import_report(const GraftImport *import, const char *margin);

/* The text of a preset that would lie in @folder, with the report as comments. */
char *graft_import_to_preset(const GraftImport *import, const char *folder, GError **error);
