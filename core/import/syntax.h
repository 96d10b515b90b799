/* Other syntaxes as trees of JSON values. Each reader takes valid UTF-8, and refuses more than
 * GRAFT_MAX_IMPORT_VALUES and nesting deeper than GRAFT_MAX_NESTING. Errors call the text @name. */
#pragma once

#include "base/file.h"
#include "import/result.h"
#include "io/json.h"

#define GRAFT_MAX_IMPORT_VALUES 200000
#define GRAFT_TOO_MANY_VALUES _("There are too many values, or they are nested too deeply.")

/* TOML 1.0. Dates, infinities and integers in other bases stay text. */
json_t *graft_toml_parse(const char *text, const char *name, GError **error);

/* The first document. Scalars stay text, except for null, true and false. */
json_t *graft_yaml_parse(const char *text, const char *name, GError **error);

/* A script for sh, cmd or PowerShell as a list of commands, each with its "words", whether it
 * "is_in_branch" or "is_guarded" by a test, and its working "folder". That is "." at first, and
 * null if it is unknown. A command in a function may name a variable that is "changed" before the
 * call. Nothing is run, and only what the script plainly assigns is expanded. It lies in @folder.
 */
json_t *graft_shell_parse(const char *text, const char *name, const char *folder, GError **error);

#define graft_text_at(list, index) json_string_value(json_array_get(list, index))

/* Whether @path means the same in every working folder, on any system. */
gboolean graft_shell_is_absolute(const char *path);

/* The first part of such a @word whose value the script leaves unknown, as typed; or NULL. */
char *graft_shell_unknown_part(const char *word);
