#include "import/shell-words.h"

#include "io/config.h"

gboolean
graft_shell_take(GraftShellReader *reader, const char *expected)
{
  gboolean found = strncmp(reader->at, expected, strlen(expected)) == 0;

  reader->at += found ? strlen(expected) : 0;
  return found;
}

void
graft_shell_skip_past(GraftShellReader *reader, const char *end)
{
  while (*reader->at != '\0' && !graft_shell_take(reader, end))
    reader->at++;
}

/* Its length with the line feed, or 0. */
static gsize
continuation_at(const char *at)
{
  gsize length = *at == '\\' || *at == '^' || *at == '`' ? 1 + strspn(at + 1, " \t") : 0;
  return length > 0 && (at[length] == '\n' || at[length] == '\0') ? length + (at[length] == '\n')
                                                                  : 0;
}

gsize
graft_shell_space_at(const char *at)
{
  if (*at == ' ' || *at == '\t')
    return 1;
  return strncmp(at, "\u00a0", 2) == 0 ? 2 : continuation_at(at);
}

void
graft_shell_skip_brackets(GraftShellReader *reader)
{
  char opening = *reader->at, closing = opening == '(' ? ')' : '}';
  int depth = 0;

  do {
    depth += (*reader->at == opening) - (*reader->at == closing);
  } while (*++reader->at != '\0' && depth > 0);
}

/* Adds what was read since @start as an unknown value. */
static gboolean
append_unknown(GraftShellReader *reader, GString *word, const char *start)
{
  g_string_append(word, UNKNOWN_START);
  g_string_append_len(word, start, reader->at - start);
  g_string_append(word, UNKNOWN_END);
  return TRUE;
}

/* Reads one of the usual ways to say the script's own folder, if that is next. */
static gboolean
read_own_folder(GraftShellReader *reader, GString *word)
{
  static const char *const forms[] = {
    "%~dp0",
    "$PSScriptRoot",
    "${0%/*}",
    "$(dirname $0)",
    "`dirname $0`",
    "$(dirname ${BASH_SOURCE[0]})",
    "$(dirname $(realpath $0))",
    "$(dirname $(readlink -f $0))",
    "$(cd $(dirname $0) && pwd)",
    "$(cd $(dirname $0); pwd)",
    "$(cd $(dirname ${BASH_SOURCE[0]}) && pwd)",
  };

  for (gsize i = 0; reader->folder != NULL && i < G_N_ELEMENTS(forms); i++) {
    const char *at = reader->at, *spec = forms[i];

    while (*spec != '\0' && (*at == *spec || (*at == '"' && spec > forms[i])))
      spec += *at++ == *spec;
    if (*spec == '\0' && (reader->bytes += strlen(reader->folder)) <= GRAFT_MAX_IMPORT_BYTES) {
      reader->at = at;
      g_string_append_printf(word, "%s%s", reader->folder, *forms[i] == '%' ? "/" : "");
      return TRUE;
    }
  }
  return FALSE;
}

static char *
key_of(const GraftShellReader *reader, const char *name, gsize length)
{
  g_autofree char *lower = g_ascii_strdown(name, (gssize) length);

  return json_object_get(reader->caseless, lower) != NULL ? g_steal_pointer(&lower)
                                                          : g_strndup(name, length);
}

void
graft_shell_capture(GraftShellReader *reader, const char *key)
{
  if (reader->function == NULL)
    return;
  if (json_object_get(reader->captured, key) == NULL)
    json_object_set_new(reader->captured, key, json_array());
  json_array_append(json_object_get(reader->captured, key), reader->function);
}

void
graft_shell_set_variable(GraftShellReader *reader, const char *name, gsize length, json_t *value)
{
  g_autofree char *key = key_of(reader, name, length);
  const json_t *before = json_object_get(reader->variables, key);
  json_t *block = json_array_get(reader->blocks, json_array_size(reader->blocks) - 1), *function;
  gboolean is_own = FALSE;
  gsize index;

  json_array_foreach (json_object_get(reader->captured, key), index, function) {
    is_own |= function == reader->function;
    if (function != reader->function)
      json_object_set_new(function, g_str_equal(key, "PWD") ? "has_moved" : "changed",
                          json_string(key));
  }
  json_object_del(reader->captured, key);
  if (is_own)
    graft_shell_capture(reader, key);
  /* What a branch has set stays unknown, since that may be a function's, which is called later. */
  if (reader->is_guarded || json_is_null(before) || (reader->has_jumped && before != NULL))
    g_clear_pointer(&value, json_decref);
  json_object_set_new(reader->variables, key, value != NULL ? value : json_null());
  json_array_append_new(block, json_string(key));
}

void
graft_shell_set_unknown(GraftShellReader *reader, const char *name)
{
  name += strspn(name, "(\"'$+-");
  graft_shell_set_variable(reader, name, strspn(name, NAME_LETTERS), NULL);
}

/* Reads what only a running script knows, if that is next: a command's output, a list, or the
 * script's own arguments. */
static gboolean
read_substitution(GraftShellReader *reader, GString *word)
{
  const char *at = reader->at;
  gsize name = *at != '\0' ? strspn(at + 1, NAME_LETTERS) : 0;

  if ((*at == '$' || *at == '@') && at[1] == '(') {
    reader->at++;
    graft_shell_skip_brackets(reader);
  } else if (graft_shell_take(reader, "@\"\n") ||
             graft_shell_take(reader, "@'\n")) { /* PowerShell's here-string */
    reader->at--;
    graft_shell_skip_past(reader, (char[]){'\n', at[1], '@', '\0'});
  } else if (*at == '`' && at[1 + strcspn(at + 1, "`\n")] == '`') {
    reader->at += strcspn(at + 1, "`") + 2;
  } else if (*at == '!' && name > 0 && at[name + 1] == '!') {
    reader->at += name + 2;
  } else {
    return (graft_shell_take(reader, "$@") || graft_shell_take(reader, "$*") ||
            graft_shell_take(reader, "%*") || graft_shell_take(reader, "%~")) &&
           append_unknown(reader, word, at);
  }
  return append_unknown(reader, word, at);
}

/* The value of the variable @name, given what @follows it within braces; or NULL if it is unknown.
 */
static const char *
look_up(const GraftShellReader *reader, const char *name, char *follows)
{
  const json_t *known = json_object_get(reader->variables, name);
  const char *value = json_string_value(known);

  if (*follows == '\0')
    return value;
  if (!g_str_has_prefix(follows, ":-") || json_is_null(known))
    return NULL;
  if (value != NULL && *value != '\0')
    return value;
  if (reader->has_sourced || strpbrk(follows, "$`") != NULL)
    return NULL;
  return g_strstrip(g_strdelimit(follows + 2, "\"'", ' '));
}

gboolean
graft_shell_read_variable(GraftShellReader *reader, GString *word, gboolean is_quoted)
{
  if (read_own_folder(reader, word))
    return TRUE;

  const char *start = reader->at;
  const char *end = graft_shell_take(reader, "${")  ? "}"
                    : graft_shell_take(reader, "%") ? "%"
                    : graft_shell_take(reader, "$") ? ""
                                                    : NULL;
  gsize scope = strncmp(start, "$env:", 5) == 0 ? 4 : 0;
  gsize length = end != NULL ? scope + strspn(reader->at + scope, NAME_LETTERS) : 0;

  if (end == NULL || (length == 0 && *end != '}') || (*end == '%' && reader->at[length] != '%')) {
    reader->at = start;
    return read_substitution(reader, word);
  }

  g_autofree char *name = key_of(reader, reader->at, length);
  const char *rest = reader->at += length;

  if (*end != '\0')
    reader->at += strcspn(rest, (char[]){*end, '\n', '\0'});

  g_autofree char *follows = g_strndup(rest, reader->at - rest);
  gboolean is_folder =
    g_str_equal(name, "PWD") ||
    (g_str_equal(name, "pwd") && json_object_get(reader->variables, name) == NULL);
  const char *value = look_up(reader, is_folder ? "PWD" : name, follows);
  g_autofree char *place = NULL;

  graft_shell_take(reader, end);
  graft_shell_capture(reader, is_folder ? "PWD" : name);
  if (*end == '}' && follows[*follows == ':'] == '=')
    graft_shell_set_unknown(reader, name);
  /* The value must keep its meaning after a later cd. */
  if (is_folder && reader->changes_folder && value != NULL && *value == '.') {
    place = reader->folder != NULL ? g_strconcat(reader->folder, value + 1, NULL) : NULL;
    value = place;
  }
  /* Shells differ in whether they split several flags that one variable holds. */
  if (value == NULL || (!is_quoted && strchr(value, ' ') != NULL && strstr(value, "--") != NULL))
    return append_unknown(reader, word, start);
  if ((reader->bytes += strlen(value)) <= GRAFT_MAX_IMPORT_BYTES)
    g_string_append(word, value);
  else
    reader->problem = GRAFT_TOO_MANY_VALUES;
  return TRUE;
}

/* Reads on from an opening quote. */
static void
read_quoted(GraftShellReader *reader, GString *word, const char *end)
{
  gboolean is_literal = *end == '\'';
  const char *start = reader->at;

  while (reader->problem == NULL && !graft_shell_take(reader, end)) {
    if (*reader->at == '\0') {
      reader->problem = _("A quote is not closed.");
      reader->at = start;
      return;
    }
    if (!is_literal && strncmp(reader->at, "@\"", 2) != 0 &&
        (graft_shell_take(reader, "\\\n") || graft_shell_read_variable(reader, word, TRUE)))
      continue;
    if (!is_literal && reader->at[0] == '\\' && reader->at[1] != '\0' &&
        strchr("\"\\$`", reader->at[1]) != NULL)
      reader->at++;
    g_string_append_c(word, *reader->at++);
  }
}

/* Reads what a word can be as a whole: PowerShell's @NAME, or cmd's %1. */
static void
read_placeholder(GraftShellReader *reader, GString *word)
{
  const char *at = reader->at;

  if ((*at == '@' && g_ascii_isalpha(at[1])) || (*at == '%' && g_ascii_isdigit(at[1])))
    reader->at += 1 + strspn(at + 1, NAME_LETTERS);
  if (reader->at > at)
    append_unknown(reader, word, at);
}

json_t *
graft_shell_read_word(GraftShellReader *reader)
{
  g_autoptr(GString) word = g_string_new(NULL);

  int depth = 0;

  read_placeholder(reader, word);
  while (reader->problem == NULL && strchr("\n;&|", *reader->at) == NULL &&
         !graft_shell_space_at(reader->at)) {
    depth += (*reader->at == '(') - (*reader->at == ')');
    if (strncmp(reader->at, "<<", 2) == 0 || (depth < 0 && reader->subshells > 0))
      break;
    if (graft_shell_take(reader, "'")) {
      read_quoted(reader, word, "'");
    } else if (graft_shell_take(reader, "\"")) {
      read_quoted(reader, word, "\"");
    } else if (graft_shell_take(reader, "“")) {
      read_quoted(reader, word, "”");
    } else if (strncmp(reader->at, "{$", 2) == 0) { /* PowerShell needs no space after a brace */
      g_string_append_c(word, *reader->at++);
      break;
    } else if (!graft_shell_read_variable(reader, word, FALSE)) {
      reader->at += reader->at[0] == '\\' && strchr(" \"'\\$`;&|()#", reader->at[1]) != NULL;
      g_string_append_c(word, *reader->at++);
    }
  }
  if (++reader->words > GRAFT_MAX_IMPORT_VALUES)
    reader->problem = GRAFT_TOO_MANY_VALUES;
  return json_string(word->str);
}
