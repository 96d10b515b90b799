/* Other syntaxes as trees of JSON values. Each reader takes valid UTF-8, and refuses more than
 * GRAFT_MAX_IMPORT_VALUES and nesting deeper than GRAFT_MAX_NESTING. Errors call the text @name. */
#pragma once

#include "base/file.h"
#include "import/import.h"
#include "io/json.h"

#define GRAFT_MAX_IMPORT_VALUES 200000

/* TOML 1.0. Dates, infinities and integers in other bases stay text. */
json_t *graft_toml_parse(const char *text, const char *name, GError **error);

/* The first document. Scalars stay text, except for null, true and false. */
json_t *graft_yaml_parse(const char *text, const char *name, GError **error);

/* A script for sh, cmd or PowerShell as a list of commands, each with its "words" and whether it
 * "is_in_branch". Nothing is run, and only what the script plainly assigns is expanded. */
json_t *graft_shell_parse(const char *text, const char *name, GError **error);

/* The first part of such a @word whose value the script leaves open, as typed; or NULL. */
char *graft_shell_open_part(const char *word);
