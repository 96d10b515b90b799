/* Commands as people paste them. Unlike a shell, this keeps the backslashes of Windows paths, takes
 * curly quotes, and joins a line that starts with a flag to the one before.
 *
 * No condition is evaluated, and no list is built. A value that would need either is open: it stays
 * as typed, between two marks that go wherever it is expanded. */
#include "import/syntax.h"

#include "io/config.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define OPEN_START "\x01"
#define OPEN_END "\x02"

typedef struct {
  const char *at;
  json_t *variables; /* one that is null is open from there on */
  json_t *blocks;    /* for each that the reader is in, the names that were set in it */
  json_t *commands;
  gboolean starts_command;
  gboolean line_has_test, is_guarded; /* as before and after the && of "test && A=1" */
  gboolean has_jumped, has_sourced;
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

/* Passes an opening bracket, and all up to its partner. */
static void
skip_brackets(Reader *reader)
{
  char opening = *reader->at, closing = opening == '(' ? ')' : '}';
  int depth = 0;

  do {
    depth += (*reader->at == opening) - (*reader->at == closing);
  } while (*++reader->at != '\0' && depth > 0);
}

/* Adds what was read since @start as an open value. */
static gboolean
leave_open(Reader *reader, GString *word, const char *start)
{
  g_string_append(word, OPEN_START);
  g_string_append_len(word, start, reader->at - start);
  g_string_append(word, OPEN_END);
  return TRUE;
}

/* Reads what only a running script knows, if that is next: a command's output, a list, or the
 * script's own arguments. */
static gboolean
read_substitution(Reader *reader, GString *word)
{
  const char *at = reader->at;
  gsize name = *at != '\0' ? strspn(at + 1, NAME_LETTERS) : 0;

  if ((*at == '$' || *at == '@') && at[1] == '(') {
    reader->at++;
    skip_brackets(reader);
  } else if (*at == '`' && at[1 + strcspn(at + 1, "`\n")] == '`') {
    reader->at += strcspn(at + 1, "`") + 2;
  } else if (*at == '!' && name > 0 && at[name + 1] == '!') {
    reader->at += name + 2;
  } else {
    return (take(reader, "$@") || take(reader, "$*") || take(reader, "%*") || take(reader, "%~")) &&
           leave_open(reader, word, at);
  }
  return leave_open(reader, word, at);
}

/* The value of the variable @name, given what @follows it within braces; or NULL if it is open. */
static const char *
look_up(const Reader *reader, const char *name, char *follows)
{
  const json_t *known = json_object_get(reader->variables, name);
  const char *value = json_string_value(known);

  if (*follows == '\0')
    return known == NULL && g_ascii_strcasecmp(name, "pwd") == 0 ? "." : value;
  if (!g_str_has_prefix(follows, ":-") || json_is_null(known))
    return NULL;
  if (value != NULL && *value != '\0')
    return value;
  if (reader->has_sourced || strpbrk(follows, "$`") != NULL)
    return NULL;
  return g_strstrip(g_strdelimit(follows + 2, "\"'", ' '));
}

/* Reads $NAME, ${NAME}, ${NAME:-DEFAULT}, $env:NAME or %NAME%, if one is next. */
static gboolean
read_variable(Reader *reader, GString *word, gboolean is_quoted)
{
  const char *start = reader->at;
  const char *end = take(reader, "${")                           ? "}"
                    : take(reader, "%")                          ? "%"
                    : take(reader, "$env:") || take(reader, "$") ? ""
                                                                 : NULL;
  gsize length = end != NULL ? strspn(reader->at, NAME_LETTERS) : 0;

  if (end == NULL || (length == 0 && *end != '}') || (*end == '%' && reader->at[length] != '%')) {
    reader->at = start;
    return read_substitution(reader, word);
  }

  g_autofree char *name = g_strndup(reader->at, length);
  const char *rest = reader->at += length;

  if (*end != '\0')
    reader->at += strcspn(rest, (char[]){*end, '\n', '\0'});

  g_autofree char *follows = g_strndup(rest, reader->at - rest);
  const char *value = look_up(reader, name, follows);

  take(reader, end);
  /* Shells differ in whether they split several flags that one variable holds. */
  if (value == NULL || (!is_quoted && strchr(value, ' ') != NULL && strstr(value, "--") != NULL))
    return leave_open(reader, word, start);
  if ((reader->bytes += strlen(value)) <= GRAFT_MAX_IMPORT_BYTES)
    g_string_append(word, value);
  else
    reader->fault = _("There are too many values, or they are nested too deeply.");
  return TRUE;
}

/* Reads on from an opening quote. */
static void
read_quoted(Reader *reader, GString *word, const char *end)
{
  gboolean is_literal = *end == '\'';
  const char *start = reader->at;

  while (reader->fault == NULL && !take(reader, end)) {
    if (*reader->at == '\0') {
      reader->fault = _("A quote is not closed.");
      reader->at = start;
      return;
    }
    if (!is_literal && (take(reader, "\\\n") || read_variable(reader, word, TRUE)))
      continue;
    if (!is_literal && reader->at[0] == '\\' && reader->at[1] != '\0' &&
        strchr("\"\\$`", reader->at[1]) != NULL)
      reader->at++;
    g_string_append_c(word, *reader->at++);
  }
}

/* Reads what a word can be as a whole: PowerShell's @NAME, or cmd's %1. */
static void
read_placeholder(Reader *reader, GString *word)
{
  const char *at = reader->at;

  if ((*at == '@' && g_ascii_isalpha(at[1])) || (*at == '%' && g_ascii_isdigit(at[1])))
    reader->at += 1 + strspn(at + 1, NAME_LETTERS);
  if (reader->at > at)
    leave_open(reader, word, at);
}

static json_t *
read_word(Reader *reader)
{
  g_autoptr(GString) word = g_string_new(NULL);

  read_placeholder(reader, word);
  while (reader->fault == NULL && strchr("\n;&|", *reader->at) == NULL && !blank_at(reader->at)) {
    if (take(reader, "'")) {
      read_quoted(reader, word, "'");
    } else if (take(reader, "\"")) {
      read_quoted(reader, word, "\"");
    } else if (take(reader, "“")) {
      read_quoted(reader, word, "”");
    } else if (strncmp(reader->at, "{$", 2) == 0) { /* PowerShell needs no blank after a brace */
      g_string_append_c(word, *reader->at++);
      break;
    } else if (!read_variable(reader, word, FALSE)) {
      reader->at += reader->at[0] == '\\' && strchr(" \"'\\$`;&|()#", reader->at[1]) != NULL;
      g_string_append_c(word, *reader->at++);
    }
  }
  if (++reader->words > GRAFT_MAX_IMPORT_VALUES)
    reader->fault = _("There are too many values, or they are nested too deeply.");
  return json_string(word->str);
}

static gboolean
skip_comment(Reader *reader)
{
  const char *at = reader->at;
  gboolean found = *at == '#' || *at == '>' || strncmp(at, "2>", 2) == 0 ||
                   (reader->starts_command &&
                    (strncmp(at, "::", 2) == 0 || g_ascii_strncasecmp(at, "rem ", 4) == 0));

  reader->at += found ? strcspn(at, "\n") : 0;
  return found;
}

/* Takes @value, which is NULL if it is open. */
static void
set_variable(Reader *reader, const char *name, gsize length, json_t *value)
{
  const json_t *before = json_object_getn(reader->variables, name, length);
  json_t *block = json_array_get(reader->blocks, json_array_size(reader->blocks) - 1);

  /* What a branch has set stays open, since that may be a function's, which is called later. */
  if (reader->is_guarded || json_is_null(before) || (reader->has_jumped && before != NULL))
    g_clear_pointer(&value, json_decref);
  json_object_setn_new(reader->variables, name, length, value != NULL ? value : json_null());
  json_array_append_new(block, json_stringn(name, length));
}

static gboolean
ends_command(const char *at)
{
  return strchr("\n;#}", at[strspn(at, " \t")]) != NULL;
}

/* The value of "set NAME=two words" in cmd. */
static json_t *
read_to_line_end(Reader *reader)
{
  g_autoptr(GString) value = g_string_new(NULL);

  while (reader->fault == NULL && strchr("\n&", *reader->at) == NULL)
    if (!read_variable(reader, value, TRUE))
      g_string_append_c(value, *reader->at++);
  return json_string(g_strstrip(g_strdelimit(value->str, "\"", ' ')));
}

/* Reads NAME=VALUE, cmd's "set NAME=VALUE" or PowerShell's "$NAME = VALUE", if one is next. */
static gboolean
read_assignment(Reader *reader)
{
  const char *name = reader->at;
  gboolean is_cmd = g_ascii_strncasecmp(name, "set ", 4) == 0, is_powershell = *name == '$';

  name += is_cmd ? 4 + (name[4] == '"') : strncmp(name, "$env:", 5) == 0 ? 5 : is_powershell;

  gsize length = strspn(name, NAME_LETTERS);
  const char *sign = name + length + (is_powershell ? strspn(name + length, " ") : 0);
  gboolean appends = *sign == '+';

  if (length == 0 || sign[appends] != '=')
    return FALSE;
  reader->at = sign + appends + 1;
  reader->at += is_powershell ? strspn(reader->at, " ") : 0;

  gboolean is_list = *reader->at == '(' && !is_cmd;
  gboolean is_computed = is_powershell && strchr("\"'$-.0123456789", *reader->at) == NULL;

  if (is_list)
    skip_brackets(reader);

  g_autoptr(json_t) value = is_cmd ? read_to_line_end(reader) : read_word(reader);
  gboolean is_open = appends || is_list || is_computed ||
                     (is_powershell && (!ends_command(reader->at) || reader->at[-1] == '}')) ||
                     !reader->starts_command;

  set_variable(reader, name, length, is_open ? NULL : g_steal_pointer(&value));
  return TRUE;
}

static void
end_branch(Reader *reader)
{
  json_t *block = json_array_get(reader->blocks, json_array_size(reader->blocks) - 1), *name;
  gsize index;

  json_array_foreach (block, index, name)
    json_object_set_new(reader->variables, json_string_value(name), json_null());
  json_array_clear(block);
}

static gboolean
is_one_of(const char *word, const char *const *keywords)
{
  while (*keywords != NULL && g_ascii_strcasecmp(word, *keywords) != 0)
    keywords++;
  return *keywords != NULL;
}

static json_t *
last_words(const Reader *reader)
{
  return json_object_get(json_array_get(reader->commands, json_array_size(reader->commands) - 1),
                         "words");
}

/* Follows the blocks that the word @typed opens or closes. Returns whether a command comes next. */
static gboolean
follow_blocks(Reader *reader, const char *typed)
{
  const json_t *words = last_words(reader);
  const char *before = json_string_value(json_array_get(words, json_array_size(words) - 1));
  gboolean is_pattern = g_str_has_suffix(typed, ")") &&
                        (reader->starts_command || g_strcmp0(before, "in") == 0); /* of a "case" */
  gboolean is_first = reader->starts_command;
  gboolean closes =
    *typed == '}' ||
    (is_first && (*typed == ')' || is_one_of(typed, GRAFT_STRINGS("fi", "elif", "done", "esac"))));
  gboolean opens = g_str_has_suffix(typed, "{") || g_str_equal(typed, "(") ||
                   (is_first && is_one_of(typed, GRAFT_STRINGS("then", "do", "case")));
  gboolean turns = is_first && is_one_of(typed, GRAFT_STRINGS("else"));

  if (closes || turns)
    end_branch(reader);
  if (closes)
    json_array_remove(reader->blocks, json_array_size(reader->blocks) - 1);
  if (opens && json_array_size(reader->blocks) == GRAFT_MAX_NESTING)
    reader->fault = _("There are too many values, or they are nested too deeply.");
  if (opens)
    json_array_append_new(reader->blocks, json_array());
  reader->is_guarded |= turns && json_array_size(reader->blocks) == 0;
  return closes || opens || turns || is_pattern ||
         (is_first &&
          is_one_of(typed, GRAFT_STRINGS("export", "local", "readonly", "declare", "%env")));
}

/* Such a file sets none of the script's own variables. */
static gboolean
chooses_python(const char *file)
{
  return strstr(file, "activate") != NULL || strstr(file, "conda") != NULL ||
         g_str_has_suffix(file, "shrc") || g_str_has_suffix(file, "profile");
}

/* Opens the variables that the command called @verb may change through its argument @word. */
static void
follow_argument(Reader *reader, const char *verb, const char *word)
{
  const char *name;
  json_t *value;

  if (is_one_of(verb, GRAFT_STRINGS("read", "for", "unset", "let", "set", "eval")))
    set_variable(reader, word, strspn(word, NAME_LETTERS), NULL);
  reader->has_jumped |= is_one_of(word, GRAFT_STRINGS("goto"));
  if (!is_one_of(verb, GRAFT_STRINGS("source", ".")) || json_array_size(last_words(reader)) > 1 ||
      reader->has_sourced || chooses_python(word))
    return;
  reader->has_sourced = TRUE;
  json_object_foreach (reader->variables, name, value)
    if (!g_str_equal(name, "HOME"))
      json_object_set_new(reader->variables, name, json_string(OPEN_START "source" OPEN_END));
}

static void
read_command_word(Reader *reader)
{
  const char *start = reader->at;
  const char *verb = json_string_value(json_array_get(last_words(reader), 0));

  /* As in "if defined A set B=1". Among flags, such a word is a value. */
  if ((reader->starts_command ||
       (verb != NULL && is_one_of(verb, GRAFT_STRINGS("if", "declare")))) &&
      read_assignment(reader))
    return;

  g_autoptr(json_t) word = read_word(reader);
  g_autofree char *typed = g_strndup(start, reader->at - start);
  const char *text = json_string_value(word);

  if (word == NULL || follow_blocks(reader, typed)) {
    reader->starts_command = TRUE;
    return;
  }
  if (verb == NULL || (reader->starts_command && !g_str_has_prefix(text, "--"))) {
    json_array_append_new(reader->commands, json_pack("{s:[], s:b}", "words", "is_in_branch",
                                                      json_array_size(reader->blocks) > 0));
    reader->line_has_test |= !g_str_equal(text, "cd");
    verb = "";
  }
  follow_argument(reader, verb, text);
  json_array_append(last_words(reader), word);
  reader->starts_command = FALSE;
}

static void
read_separator(Reader *reader)
{
  if (take(reader, "&&") || take(reader, "||")) {
    reader->is_guarded = reader->line_has_test;
  } else {
    if (strncmp(reader->at++, ";;", 2) == 0)
      end_branch(reader);
    reader->is_guarded = reader->line_has_test = FALSE;
  }
  reader->starts_command = TRUE;
}

json_t *
graft_shell_parse(const char *text, const char *name, GError **error)
{
  g_autoptr(json_t) commands = json_array();
  g_autoptr(json_t) blocks = json_array();
  g_autoptr(json_t) variables = json_pack("{s:s}", "HOME", "~");
  Reader reader = {text, variables, blocks, commands, .starts_command = TRUE};
  int line = 1;

  while (*reader.at != '\0' && reader.fault == NULL) {
    if (blank_at(reader.at) > 0)
      reader.at += blank_at(reader.at);
    else if (strchr("\n;&|", *reader.at) != NULL)
      read_separator(&reader);
    else if (!skip_comment(&reader))
      read_command_word(&reader);
  }
  if (reader.fault == NULL)
    return g_steal_pointer(&commands);
  for (const char *at = text; at < reader.at; at++)
    line += *at == '\n';
  return graft_refuse_null(error, _("“%s”, line %u: %s"), name, line, reader.fault);
}

char *
graft_shell_open_part(const char *word)
{
  const char *start = strstr(word, OPEN_START);

  return start != NULL ? g_strndup(start + 1, strcspn(start + 1, OPEN_END)) : NULL;
}
