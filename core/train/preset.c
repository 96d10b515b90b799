#include "train/preset.h"

#include "base/file.h"

#define GROUP "Graft"

/* GKeyFile writes presets, but people type them too, and its reader gives no line numbers, drops
 * all but the last of a repeated key, and refuses a pattern's backslash. So reading is done here.
 */

/* Undoes a key file's escapes. In a list, a plain semicolon ends an item. */
static char *
unescape(const char *value, gboolean is_list)
{
  static const char escapes[] = "sntr\\;", meanings[] = " \n\t\r\\;";
  GString *text = g_string_new(NULL);

  for (; *value != '\0'; value++) {
    const char *escape = value[0] == '\\' && value[1] != '\0' ? strchr(escapes, value[1]) : NULL;

    if (escape != NULL) {
      g_string_append_c(text, meanings[escape - escapes]);
      value++;
    } else {
      g_string_append_c(text, is_list && *value == ';' ? '\n' : *value);
    }
  }
  return g_string_free(text, FALSE);
}

/* Quotes are part of a prompt, but around anything else they are only a habit. */
static gboolean
is_quoted(const char *key, const char *value)
{
  gsize length = strlen(value);
  return !g_str_has_suffix(key, "prompt") && length >= 2 && strchr("\"'", value[0]) != NULL &&
         value[length - 1] == value[0];
}

static char *
without_quotes(const char *key, char *value)
{
  if (!is_quoted(key, value))
    return value;
  value[strlen(value) - 1] = '\0';
  return value + 1;
}

static void
read_automatic(GraftOptions *options, const char *value)
{
  g_auto(GStrv) keys = g_strsplit(value, ";", -1);

  for (char **key = keys; *key != NULL; key++)
    if (graft_option_find(*key, NULL) != NULL)
      options->automatic |= graft_option_bit(graft_option_find(*key, NULL));
}

static gboolean
check_version(const char *value, GError **error)
{
  guint64 version = 0;

  if (!g_ascii_string_to_unsigned(value, 10, 1, G_MAXUINT64, &version, NULL))
    return graft_refuse(error, _("“version” takes a whole number, such as %d."),
                        GRAFT_PRESET_VERSION);
  if (version > GRAFT_PRESET_VERSION)
    return graft_refuse(
      error, _("Format version %s is from a newer Graft. Update Graft to open it."), value);
  return TRUE;
}

static gboolean
parse_line(GraftOptions *options, char *line, const char *base, GHashTable *seen, GError **error)
{
  char *equals = strchr(line, '=');

  if (*line == '\0' || *line == '#' || *line == ';' ||
      (*line == '[' && g_str_has_suffix(line, "]")))
    return TRUE;
  if (equals == NULL)
    return graft_refuse(
      error, _("This is not of the form key=value. Check that the file is a Graft preset."));
  *equals = '\0';

  char *key = g_strchomp(line), *value = g_strchug(equals + 1);
  if (g_ascii_strcasecmp(key, "version") == 0)
    return check_version(without_quotes(key, value), error);
  if (g_str_equal(key, "automatic")) {
    read_automatic(options, value);
    return TRUE;
  }

  const GraftOption *option = graft_option_find(key, error);
  if (option == NULL)
    return FALSE;

  gboolean is_list = option->type == GRAFT_OPTION_LINES,
           repeated = !g_hash_table_add(seen, (gpointer) option);
  if (repeated && !is_list)
    return graft_refuse(error, _("“%s” is set for the second time. Keep one."), option->key);

  g_autofree char *text = unescape(without_quotes(option->key, value), is_list);
  g_autofree char *earlier = repeated ? graft_options_get(options, option) : NULL;
  g_autofree char *joined = repeated ? g_strconcat(earlier, "\n", text, NULL) : NULL;
  return graft_options_set(options, option, repeated ? joined : text, base, error);
}

gboolean
graft_preset_parse(GraftOptions *options, const char *text, const char *base, const char *name,
                   GError **error)
{
  g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
  g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

  for (guint i = 0; lines[i] != NULL; i++) {
    if (!parse_line(options, g_strstrip(lines[i]), base, seen, error)) {
      g_prefix_error(error, _("“%s”, line %u: "), name, i + 1);
      return FALSE;
    }
  }
  return TRUE;
}

gboolean
graft_preset_load(GraftOptions *options, const char *path, GError **error)
{
  if (g_file_test(path, G_FILE_TEST_IS_DIR))
    return graft_refuse(
      error,
      _("“%s” is a folder, not a preset. A run folder goes in --output, and pictures in --images."),
      path);

  g_autofree char *text = graft_file_read_text(path, GRAFT_MIB, error);
  g_autofree char *absolute = g_canonicalize_filename(path, NULL);
  g_autofree char *folder = g_path_get_dirname(absolute);

  return text != NULL && graft_preset_parse(options, text, folder, path, error);
}

static GKeyFile *
new_key_file(void)
{
  GKeyFile *file = g_key_file_new();

  g_key_file_set_integer(file, GROUP, "version", GRAFT_PRESET_VERSION);
  return file;
}

/* GKeyFile protects leading white space, but not trailing. */
static void
set_text(GKeyFile *file, const char *key, const char *text)
{
  g_autofree char *quoted = is_quoted(key, text) ? g_strconcat("\"", text, "\"", NULL) : NULL;

  g_key_file_set_string(file, GROUP, key, quoted != NULL ? quoted : text);

  g_autofree char *escaped = g_key_file_get_value(file, GROUP, key, NULL);
  if (g_str_has_suffix(escaped, " ") || g_str_has_suffix(escaped, "\t")) {
    g_autofree char *protected = g_strdup_printf("%.*s\\%c", (int) strlen(escaped) - 1, escaped,
                                                 g_str_has_suffix(escaped, " ") ? 's' : 't');
    g_key_file_set_value(file, GROUP, key, protected);
  }
}

/* As a preset in @folder has it. */
static char *
saved_form(const GraftOption *option, const char *text, const char *folder)
{
  if (option->flags & GRAFT_CONCEPTS) {
    g_autoptr(GraftConcept) concept = graft_concept_parse(text, NULL, NULL);
    return graft_concept_format(concept, folder);
  }
  return option->type >= GRAFT_OPTION_FOLDER || option->flags & GRAFT_PATHS
           ? graft_path_relative_to(folder, text)
           : g_strdup(text);
}

char *
graft_preset_to_text(const GraftOptions *options, const char *folder, GError **error)
{
  g_autoptr(GKeyFile) file = new_key_file();
  g_autoptr(GString) automatic = g_string_new(NULL);

  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    g_autofree char *text = graft_options_get(options, option);

    g_auto(GStrv) values = g_strsplit(text, "\n", option->type == GRAFT_OPTION_LINES ? -1 : 1);

    for (char **value = values; *value != NULL; value++) {
      g_autofree char *given = *value;

      *value = saved_form(option, given, folder);
      if (!g_utf8_validate(*value, -1, NULL))
        return graft_refuse_null(
          error, _("The path “%s” is not UTF-8, so a preset cannot hold it. Rename it."), *value);
    }
    if (option->type == GRAFT_OPTION_LINES)
      g_key_file_set_string_list(file, GROUP, option->key, (const char *const *) values,
                                 g_strv_length(values));
    else
      set_text(file, option->key, values[0] != NULL ? values[0] : "");
    if (options->automatic & graft_option_bit(option))
      g_string_append_printf(automatic, "%s;", option->key);
  }
  if (automatic->len > 0)
    g_key_file_set_value(file, GROUP, "automatic", automatic->str);

  return g_key_file_to_data(file, NULL, NULL);
}

gboolean
graft_preset_save(const GraftOptions *options, const char *path, GError **error)
{
  g_autofree char *absolute = g_canonicalize_filename(path, NULL);
  g_autofree char *folder = g_path_get_dirname(absolute);
  g_autofree char *text = graft_preset_to_text(options, folder, error);

  return text != NULL && graft_file_write(path, text, strlen(text), error);
}

char *
graft_preset_to_command(const GraftOptions *options)
{
  GString *command = g_string_new("graft-cli train");

  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    g_autofree char *text = graft_options_get(options, option);
    g_auto(GStrv) values = g_strsplit(text, "\n", option->type == GRAFT_OPTION_LINES ? -1 : 1);

    for (char **value = values; *value != NULL && !graft_options_is_default(options, option);
         value++) {
      g_autofree char *quoted = g_shell_quote(*value);
      gboolean plain = g_regex_match_simple("\\A[-+./\\w]+\\z", *value, G_REGEX_RAW, 0);

      g_string_append_printf(command, " --%s=%s", option->key, plain ? *value : quoted);
    }
  }
  return g_string_free(command, FALSE);
}

char *
graft_preset_recipe(const GraftOptions *options)
{
  g_autoptr(GKeyFile) file = new_key_file();

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *text = graft_options_get(options, option);

    if (option->flags & GRAFT_SHAPES_RESULT &&
        !(option->type == GRAFT_OPTION_SOURCE && g_path_is_absolute(text)))
      set_text(file, option->key, text);
  }
  return g_key_file_to_data(file, NULL, NULL);
}
