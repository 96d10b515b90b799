#include "options/preset.h"

#include "base/file.h"
#include "base/saved-path.h"
#include "options/relocation.h"

#define GROUP "Graft"
#define MAX_PRESET_BYTES GRAFT_MIB
#define WHITESPACE " \t\r"

/* In a run's own preset: where its folder was when the paths were written. */
#define ORIGIN_KEY "saved-in"

/* GKeyFile writes presets, but people type them too, and its reader gives no line numbers, drops
 * all but the last of a repeated key, and refuses a pattern's backslash. So reading is done here.
 */

typedef struct {
  GraftOptions *options;
  const char *base;
  GHashTable *seen;    /* each option, with the GString of its lines so far */
  gboolean is_literal; /* no comment follows a text */
  char **origin;
} Reader;

static gboolean
holds_paths(const GraftOption *option)
{
  return option->type >= GRAFT_OPTION_FOLDER || option->flags & (GRAFT_PATHS | GRAFT_CONCEPTS);
}

/* Undoes a key file's escapes, and those of a path's bytes that are not UTF-8. If it @splits, a
 * plain semicolon ends an item. */
static char *
unescape(const GraftOption *option, const char *value, gboolean splits)
{
  static const char escapes[] = "sntr\\;", meanings[] = " \n\t\r\\;";
  GString *text = g_string_new(NULL);

  for (; *value != '\0'; value++) {
    const char *escape = value[0] == '\\' && value[1] != '\0' ? strchr(escapes, value[1]) : NULL;

    if (escape != NULL) {
      g_string_append_c(text, meanings[escape - escapes]);
      value++;
    } else if (holds_paths(option) && strncmp(value, "\\x", 2) == 0 &&
               g_ascii_xdigit_value(value[2]) >= 8 && g_ascii_isxdigit(value[3])) {
      g_string_append_c(text, 16 * g_ascii_xdigit_value(value[2]) + g_ascii_xdigit_value(value[3]));
      value += 3;
    } else {
      g_string_append_c(text, splits && *value == ';' ? '\n' : *value);
    }
  }
  return g_string_free(text, FALSE);
}

static gboolean
all_exist(const GraftOption *option, const char *text, const char *base)
{
  g_auto(GStrv) lines = g_strsplit(text, "\n", option->type == GRAFT_OPTION_LINES ? -1 : 1);
  gboolean exist = TRUE;

  for (char **line = lines; exist && *line != NULL; line++) {
    g_autoptr(GraftConcept) concept =
      option->flags & GRAFT_CONCEPTS ? graft_concept_parse(*line, base, NULL) : NULL;
    g_autofree char *path =
      graft_path_resolve_typed(concept != NULL ? concept->images : *line, base);

    exist = g_file_test(path, G_FILE_TEST_EXISTS);
  }
  return exist;
}

/* People paste paths without escaping them. So where the key file's reading names nothing that
 * exists, a path is tried with its semicolons, and then with its backslashes too. A list that ends
 * in a semicolon was not typed that way. */
static char *
read_value(const GraftOption *option, const char *value, const char *base)
{
  gboolean is_list = option->type == GRAFT_OPTION_LINES;
  g_autofree char *text = unescape(option, value, is_list);

  if (!holds_paths(option) || g_str_equal(text, value) || (is_list && g_str_has_suffix(value, ";")))
    return g_steal_pointer(&text);
  if (graft_path_is_from_windows(value))
    return g_strdup(value);
  if (all_exist(option, text, base))
    return g_steal_pointer(&text);

  g_autofree char *whole = unescape(option, value, FALSE);
  if (all_exist(option, whole, base))
    return g_steal_pointer(&whole);
  return all_exist(option, value, base) ? g_strdup(value) : g_steal_pointer(&text);
}

/* Other white space may be the end of a value. */
static char *
strip(char *text)
{
  gsize length = strlen(text += strspn(text, WHITESPACE));

  while (length > 0 && strchr(WHITESPACE, text[length - 1]) != NULL)
    text[--length] = '\0';
  return text;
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

/* After a text, only a "#" with a space on each side starts a comment, so that hashtags stay. */
static char *
without_comment(const Reader *reader, const GraftOption *option, char *value)
{
  if (option == NULL || option->type < GRAFT_OPTION_TEXT) {
    if (*value != '#')
      value[strcspn(value, "#")] = '\0';
    return strip(value);
  }
  if (reader->is_literal || is_quoted(option->key, value) ||
      (holds_paths(option) && strchr(value, '#') != NULL && all_exist(option, value, reader->base)))
    return value;
  for (char *at = value; (at = strchr(at, '#')) != NULL; at++) {
    if (at == value ? at[1] == ' '
                    : strchr(WHITESPACE, at[-1]) != NULL && strchr(WHITESPACE, at[1]) != NULL) {
      *at = '\0';
      break;
    }
  }
  return strip(value);
}

/* Graft 0.1 wrote a "#" as it was. Its files are those that list every option but later ones. */
static gboolean
is_written_by_first_release(const char *text)
{
  return strstr(text, "\nprodigy-safeguard=") != NULL && strstr(text, "\ntext-encoding=") == NULL;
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
set_option(Reader *reader, const GraftOption *option, char *value, GError **error)
{
  GString *lines = g_hash_table_lookup(reader->seen, option);

  if (lines != NULL && option->type != GRAFT_OPTION_LINES)
    return graft_refuse_option(error, option->key, _("“%s” is set for the second time. Keep one."),
                               option->key);
  if (lines == NULL)
    g_hash_table_insert(reader->seen, (gpointer) option, lines = g_string_new(NULL));
  value = without_quotes(option->key, without_comment(reader, option, value));

  g_autofree char *text = read_value(option, value, reader->base);
  if (option->type == GRAFT_OPTION_LINES)
    g_string_append_printf(lines, "%s%s", lines->len > 0 ? "\n" : "", text);
  return graft_options_set(reader->options, option, text, reader->base, error);
}

static gboolean
parse_line(Reader *reader, char *line, GError **error)
{
  char *equals = strchr(line, '=');

  if (*line == '\0' || *line == '#' || *line == ';' ||
      (*line == '[' && g_str_has_suffix(line, "]")))
    return TRUE;
  if (equals == NULL)
    return graft_refuse(
      error, _("This is not of the form key=value. Check that the file is a Graft preset."));
  *equals = '\0';

  char *key = strip(line + strspn(line, "-")), *value = strip(equals + 1);
  if (g_ascii_strcasecmp(key, "version") == 0)
    return check_version(without_quotes(key, without_comment(reader, NULL, value)), error);
  if (g_str_equal(key, ORIGIN_KEY)) {
    g_free(*reader->origin);
    *reader->origin = unescape(graft_option_find("output", NULL), value, FALSE);
    return TRUE;
  }
  if (g_str_equal(key, "automatic")) {
    read_automatic(reader->options, value);
    return TRUE;
  }

  const GraftOption *option = graft_option_find(key, error);
  return option != NULL && set_option(reader, option, value, error);
}

static void
free_lines(gpointer lines)
{
  g_string_free(lines, TRUE);
}

gboolean
graft_preset_parse(GraftOptions *options, const char *text, const char *base, const char *name,
                   GError **error)
{
  g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
  g_autoptr(GHashTable) seen = g_hash_table_new_full(NULL, NULL, NULL, free_lines);
  g_autofree char *origin = NULL;
  Reader reader = {options, base, seen, is_written_by_first_release(text), &origin};

  for (guint i = 0; lines[i] != NULL; i++) {
    if (!parse_line(&reader, strip(lines[i]), error)) {
      g_prefix_error(error, _("“%s”, line %u: "), name, i + 1);
      return FALSE;
    }
  }
  /* Each line of a list has been checked alone. */
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    const GString *list = g_hash_table_lookup(seen, option);

    if (list != NULL && list->len > 0 &&
        !graft_options_set(options, option, list->str, base, error)) {
      g_prefix_error(error, "“%s”: ", name);
      return FALSE;
    }
  }
  if (base != NULL && origin != NULL && g_path_is_absolute(origin))
    graft_options_relocate(options, origin, base);
  return TRUE;
}

gboolean
graft_preset_load(GraftOptions *options, const char *path, GError **error)
{
  if (g_file_test(path, G_FILE_TEST_IS_DIR))
    return graft_refuse(error,
                        _("“%s” is a folder, not a preset. A run folder goes in --output, and a "
                          "dataset in --images."),
                        path);

  g_autofree char *text = graft_file_read_text(path, MAX_PRESET_BYTES, error);
  g_autofree char *absolute = graft_path_absolute(path, NULL);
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

/* @text as a preset in @folder stores it. */
static char *
path_to_save(const GraftOption *option, const char *text, const char *folder)
{
  if (option->flags & GRAFT_CONCEPTS) {
    g_autoptr(GraftConcept) concept = graft_concept_parse(text, NULL, NULL);
    return graft_concept_format(concept, folder);
  }
  return holds_paths(option) ? graft_path_relative_to(folder, text) : g_strdup(text);
}

/* With each "#" that would start a comment protected. */
static char *
key_file_to_text(GKeyFile *file)
{
  g_autofree char *data = g_key_file_to_data(file, NULL, NULL);
  GString *text = g_string_new(data);

  g_string_replace(text, " #", "\\s#", 0);
  g_string_replace(text, "\t#", "\\t#", 0);
  g_string_replace(text, "# ", "#\\s", 0);
  return g_string_free(text, FALSE);
}

/* Only paths can have bytes that are not UTF-8. */
static char *
escape_bytes(const char *text)
{
  GString *valid = g_string_new(NULL);
  const char *end;

  for (; !g_utf8_validate(text, -1, &end); text = end + 1)
    g_string_append_printf(valid, "%.*s\\x%02x", (int) (end - text), text, (guchar) *end);
  return g_string_free(g_string_append(valid, text), FALSE);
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

      *value = path_to_save(option, given, folder);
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
  if (folder != NULL && g_strcmp0(folder, options->output) == 0)
    set_text(file, ORIGIN_KEY, folder);

  g_autofree char *text = key_file_to_text(file);
  if (strlen(text) > MAX_PRESET_BYTES)
    return graft_refuse_null(error,
                             _("The options are too long for a preset. Use fewer concepts."));
  return escape_bytes(text);
}

gboolean
graft_preset_save(const GraftOptions *options, const char *path, GError **error)
{
  g_autofree char *absolute = graft_path_absolute(path, NULL);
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
graft_preset_recipe(const GraftOptions *options, GraftOptionFlags left_out)
{
  g_autoptr(GKeyFile) file = new_key_file();

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *text = graft_options_get(options, option);

    if (option->flags & GRAFT_SHAPES_RESULT && !(option->flags & left_out) &&
        !(option->type == GRAFT_OPTION_SOURCE && g_path_is_absolute(text)))
      set_text(file, option->key, text);
  }
  return key_file_to_text(file);
}
