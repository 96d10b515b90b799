/* Commands as people paste them. Unlike a shell, this keeps the backslashes of Windows paths, takes
 * curly quotes, and joins a line that starts with a flag to the one before. */
#include "import/syntax.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

typedef struct {
  const char *at;
  json_t *variables, *unknown;
  gsize words, bytes; /* of expansions */
  const char *fault;
} Reader;

static gboolean
take(Reader *reader, const char *expected)
{
  gboolean found = strncmp(reader->at, expected, strlen(expected)) == 0;

  reader->at += found ? strlen(expected) : 0;
  return found;
}

/* Its length with the line feed, or 0. */
static gsize
continuation_at(const char *at)
{
  gsize length = *at == '\\' || *at == '^' || *at == '`' ? 1 + strspn(at + 1, " \t") : 0;
  return length > 0 && (at[length] == '\n' || at[length] == '\0') ? length + (at[length] == '\n')
                                                                  : 0;
}

static gsize
blank_at(const char *at)
{
  if (*at == ' ' || *at == '\t')
    return 1;
  return strncmp(at, "\u00a0", 2) == 0 ? 2 : continuation_at(at);
}

/* Reads $NAME, ${NAME}, ${NAME:-DEFAULT}, $env:NAME, %NAME% or $(COMMAND), if one is next. */
static gboolean
read_variable(Reader *reader, GString *word)
{
  const char *start = reader->at;
  const char *end = take(reader, "${")                           ? "}"
                    : take(reader, "$(")                         ? ")"
                    : take(reader, "%")                          ? "%"
                    : take(reader, "$env:") || take(reader, "$") ? ""
                                                                 : NULL;
  gsize length = end != NULL ? strspn(reader->at, NAME_LETTERS) : 0;

  if (length == 0 || (*end == '%' && reader->at[length] != '%')) {
    reader->at = start;
    return FALSE;
  }

  g_autofree char *name = g_strndup(reader->at, length);
  const char *rest = reader->at += length;

  if (*end != '\0')
    reader->at += strcspn(rest, (char[]){*end, '\n', '\0'});

  g_autofree char *after = g_strndup(rest, reader->at - rest);
  const char *value = *end != ')' ? graft_json_get_string(reader->variables, name) : NULL;

  take(reader, end);
  if (value == NULL && g_str_has_prefix(after, ":-"))
    value = after + 2;
  else if (*after != '\0' && !g_str_has_prefix(after, ":-"))
    value = NULL;
  else if (value == NULL && g_ascii_strcasecmp(name, "pwd") == 0)
    value = ".";

  if (value == NULL) {
    json_array_append_new(reader->unknown, json_stringn(start, reader->at - start));
    g_string_append_len(word, start, reader->at - start);
  } else if ((reader->bytes += strlen(value)) <= GRAFT_MAX_IMPORT_BYTES) {
    g_string_append(word, value);
  }
  return TRUE;
}

/* Reads on from an opening quote. */
static void
read_quoted(Reader *reader, GString *word, const char *end)
{
  gboolean is_literal = *end == '\'';
  const char *start = reader->at;

  while (!take(reader, end)) {
    if (*reader->at == '\0') {
      reader->fault = _("A quote is not closed.");
      reader->at = start;
      return;
    }
    if (!is_literal && (take(reader, "\\\n") || read_variable(reader, word)))
      continue;
    if (!is_literal && reader->at[0] == '\\' && reader->at[1] != '\0' &&
        strchr("\"\\$`", reader->at[1]) != NULL)
      reader->at++;
    g_string_append_c(word, *reader->at++);
  }
}

static json_t *
read_word(Reader *reader)
{
  g_autoptr(GString) word = g_string_new(NULL);

  while (reader->fault == NULL && strchr("\n;&|", *reader->at) == NULL && !blank_at(reader->at)) {
    if (take(reader, "'")) {
      read_quoted(reader, word, "'");
    } else if (take(reader, "\"")) {
      read_quoted(reader, word, "\"");
    } else if (take(reader, "“")) {
      read_quoted(reader, word, "”");
    } else if (!read_variable(reader, word)) {
      reader->at += reader->at[0] == '\\' && strchr(" \"'\\$`;&|()#", reader->at[1]) != NULL;
      g_string_append_c(word, *reader->at++);
    }
  }
  if (++reader->words + json_array_size(reader->unknown) > GRAFT_MAX_IMPORT_VALUES ||
      reader->bytes > GRAFT_MAX_IMPORT_BYTES)
    reader->fault = _("There are too many values, or they are nested too deeply.");
  return json_string(word->str);
}

static gboolean
skip_comment(Reader *reader, gboolean starts_line)
{
  const char *at = reader->at;
  gboolean found =
    *at == '#' || *at == '>' || strncmp(at, "2>", 2) == 0 ||
    (starts_line && (strncmp(at, "::", 2) == 0 || g_ascii_strncasecmp(at, "rem ", 4) == 0));

  reader->at += found ? strcspn(at, "\n") : 0;
  return found;
}

/* PowerShell's "$NAME = VALUE" becomes "NAME=VALUE". */
static gboolean
read_powershell_assignment(Reader *reader)
{
  const char *name = reader->at + (strncmp(reader->at, "$env:", 5) == 0 ? 5 : 1);
  gsize length = *reader->at == '$' ? strspn(name, NAME_LETTERS) : 0;
  const char *equals = length > 0 ? name + length + strspn(name + length, " ") : "";

  if (*equals != '=')
    return FALSE;
  reader->at = equals + 1 + strspn(equals + 1, " ");
  json_object_setn_new(reader->variables, name, length, read_word(reader));
  return TRUE;
}

/* Whether @word sets a variable, or announces that the next does. */
static gboolean
assign(Reader *reader, const char *word)
{
  gsize length = strspn(word, NAME_LETTERS);

  if (length > 0 && word[length] == '=')
    return json_object_setn_new(reader->variables, word, length, json_string(word + length + 1)) ==
           0;
  return g_str_equal(word, "export") || g_ascii_strcasecmp(word, "set") == 0 ||
         g_str_equal(word, "%env");
}

json_t *
graft_shell_parse(const char *text, const char *name, json_t *unknown, GError **error)
{
  g_autoptr(json_t) commands = json_array();
  g_autoptr(json_t) variables = json_pack("{s:s}", "HOME", "~");
  Reader reader = {.at = text, .variables = variables, .unknown = unknown};
  gboolean starts_command = TRUE;
  int line = 1;

  while (*reader.at != '\0' && reader.fault == NULL) {
    if (blank_at(reader.at) > 0) {
      reader.at += blank_at(reader.at);
    } else if (strchr("\n;&|", *reader.at) != NULL) {
      starts_command = TRUE;
      reader.at++;
    } else if (!skip_comment(&reader, starts_command) &&
               !(starts_command && read_powershell_assignment(&reader))) {
      g_autoptr(json_t) word = read_word(&reader);

      if (word == NULL || (starts_command && assign(&reader, json_string_value(word))))
        continue;
      if (json_array_size(commands) == 0 ||
          (starts_command && !g_str_has_prefix(json_string_value(word), "--")))
        json_array_append_new(commands, json_array());
      json_array_append(json_array_get(commands, json_array_size(commands) - 1), word);
      starts_command = FALSE;
    }
  }
  if (reader.fault == NULL)
    return g_steal_pointer(&commands);
  for (const char *at = text; at < reader.at; at++)
    line += *at == '\n';
  return graft_refuse_null(error, _("“%s”, line %u: %s"), name, line, reader.fault);
}

static void
add_value(json_t *flags, const char *key, json_t *value)
{
  json_t *before = json_object_get(flags, key);

  if (json_is_array(before))
    json_array_append(before, value);
  else
    json_object_set_new(
      flags, key, json_is_true(before) ? json_incref(value) : json_pack("[OO]", before, value));
}

json_t *
graft_shell_flags(const json_t *words)
{
  json_t *flags = json_object(), *word;
  g_autofree char *key = NULL;
  gsize index;

  json_array_foreach (words, index, word) {
    const char *text = json_string_value(word), *equals = strchr(text, '=');

    if (g_str_has_prefix(text, "--")) {
      g_free(key);
      key = g_strdelimit(g_strndup(text + 2, strcspn(text + 2, "=")), "-", '_');
      json_object_set_new(flags, key, equals != NULL ? json_string(equals + 1) : json_true());
    } else if (g_str_has_suffix(text, ".py")) { /* it ends the launcher's last flag */
      g_clear_pointer(&key, g_free);
    } else if (key != NULL) {
      add_value(flags, key, word);
    }
  }
  return flags;
}
