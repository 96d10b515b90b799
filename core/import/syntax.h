/* Other syntaxes as trees of JSON values. Each reader takes valid UTF-8, and refuses more than
 * GRAFT_MAX_IMPORT_VALUES and nesting deeper than GRAFT_MAX_NESTING. Errors call the text @name. */
#pragma once

#include "base/file.h"
#include "io/json.h"

#define GRAFT_MAX_IMPORT_BYTES (4 * GRAFT_MIB)
#define GRAFT_MAX_IMPORT_VALUES 200000

/* TOML 1.0. Dates, infinities and integers in other bases stay text. */
json_t *graft_toml_parse(const char *text, const char *name, GError **error);

/* The first document. Scalars stay text, except for null, true and false. */
json_t *graft_yaml_parse(const char *text, const char *name, GError **error);

/* A script for sh, cmd or PowerShell as a list of commands, each a list of words. Nothing is run,
 * and only the script's own variables are expanded. Others stay as typed, and are added to the list
 * @unknown. */
json_t *graft_shell_parse(const char *text, const char *name, json_t *unknown, GError **error);

/* The flags among @words as an object. One without a value is true, and one with several a list. */
json_t *graft_shell_flags(const json_t *words);
