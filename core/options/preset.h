/* Presets: key files with a format version and the keys of the option table. */
#pragma once

#include "options/options.h"

#define GRAFT_PRESET_VERSION 1

/* These set the options that the preset names, and leave the others. Relative paths start at its
 * folder, or at @base. Errors call the text @name. */
gboolean graft_preset_load(GraftOptions *options, const char *path, GError **error);
gboolean graft_preset_parse(GraftOptions *options, const char *text, const char *base,
                            const char *name, GError **error);

/* Every option, with paths inside the preset's folder made relative, so that the two can move. In
 * the run folder it also notes its place, so that it finds what has moved along outside. */
gboolean graft_preset_save(const GraftOptions *options, const char *path, GError **error);

/* The text of a preset that would lie in @folder. If that is NULL, all paths are absolute. */
char *graft_preset_to_text(const GraftOptions *options, const char *folder, GError **error);

/* A shell command that trains with the options that differ from their defaults. */
char *graft_preset_to_command(const GraftOptions *options);

/* The options that shape the result, but for those with a flag that is @left_out. It names no
 * folder on this computer. Without GRAFT_PRIVATE it has no caption or prompt, and can be published.
 */
char *graft_preset_recipe(const GraftOptions *options, GraftOptionFlags left_out);
