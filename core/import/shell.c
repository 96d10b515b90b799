/* Commands as people paste them. Unlike a shell, this keeps the backslashes of Windows paths, takes
 * curly quotes, and joins a line that starts with a flag to the one before.
 *
 * No condition is evaluated, and no list is built. A value that would need either is unknown: it
 * stays as typed, between two marks that go wherever it is expanded. */
#include "import/shell-words.h"
#include "io/config.h"

#define MAX_FOLDER_BYTES 4096

/* Both ignore case. */
#define starts_with_word(at, ...) starts_with_any(at, GRAFT_STRINGS(__VA_ARGS__))
#define is_one_of(word, ...) equals_any(word, GRAFT_STRINGS(__VA_ARGS__))

static gboolean
has_line(const char *text, const char *pattern)
{
  return g_regex_match_simple(pattern, text, G_REGEX_MULTILINE | G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static gboolean
starts_with_any(const char *at, const char *const *words)
{
  for (; *words != NULL; words++)
    if (g_ascii_strncasecmp(at, *words, strlen(*words)) == 0 &&
        strchr(" \t\n", at[strlen(*words)]) != NULL)
      return TRUE;
  return FALSE;
}

static gboolean
skip_comment(GraftShellReader *reader)
{
  const char *at = reader->at;

  if (graft_shell_take(reader, "<#"))
    graft_shell_skip_past(reader, "#>");
  else if (*at == '#' ||
           (reader->starts_command && (strncmp(at, "::", 2) == 0 || starts_with_word(at, "rem"))))
    reader->at += strcspn(at, "\n");
  else if (reader->starts_command && *at == '@' &&
           starts_with_word(at + 1, "rem", "set", "echo", "if", "goto", "call", "exit", "cd",
                            "pushd", "popd"))
    reader->at++;
  return reader->at > at;
}

static const char *
file_name_in(const char *word)
{
  const char *name = word + strlen(word);

  while (name > word && strchr("/\\=", name[-1]) == NULL)
    name--;
  return name;
}

/* Settings that the script writes are not those that now lie in the file. */
static void
note_written(GraftShellReader *reader, const char *word)
{
  if (g_str_has_suffix(word, ".toml") || g_str_has_suffix(word, ".json"))
    json_object_set_new(reader->written, file_name_in(word), json_true());
}

static gboolean
read_redirection(GraftShellReader *reader)
{
  const char *at = reader->at + (strchr("12*", *reader->at) != NULL);
  gsize signs = *at == '>' ? strspn(at, ">") : strspn(at, "<");

  if (signs < (*at == '>' ? 1U : 2U))
    return FALSE;
  reader->at = at + signs;

  gboolean is_document = *at == '<' && signs == 2,
           drops_tabs = is_document && graft_shell_take(reader, "-");

  graft_shell_take(reader, "&");
  reader->at += strspn(reader->at, " \t");
  if (strncmp(reader->at, "--", 2) == 0) /* the sign was the prompt of a continued line */
    return TRUE;
  reader->at += is_document && *reader->at == '\\';

  g_autoptr(json_t) word = graft_shell_read_word(reader);

  if (is_document)
    json_array_append_new(reader->heredocs, json_pack("[Ob]", word, drops_tabs));
  else if (word != NULL)
    note_written(reader, json_string_value(word));
  return TRUE;
}

static void
skip_heredocs(GraftShellReader *reader)
{
  json_t *document;
  gsize index;

  json_array_foreach (reader->heredocs, index, document) {
    const json_t *end = json_array_get(document, 0);
    gboolean has_ended = FALSE;

    while (*reader->at != '\0' && !has_ended) {
      reader->at += json_is_true(json_array_get(document, 1)) ? strspn(reader->at, "\t") : 0;

      gsize length = strcspn(reader->at, "\n");

      has_ended = length == json_string_length(end) &&
                  strncmp(reader->at, json_string_value(end), length) == 0;
      reader->at += length + (reader->at[length] == '\n');
    }
  }
  json_array_clear(reader->heredocs);
}

static gboolean
ends_command(const char *at)
{
  return strchr("\n;#}", at[strspn(at, " \t")]) != NULL;
}

/* The value of "set NAME=two words" in cmd. */
static json_t *
read_to_line_end(GraftShellReader *reader)
{
  g_autoptr(GString) value = g_string_new(NULL);

  while (reader->problem == NULL && strchr("\n&", *reader->at) == NULL)
    if (!graft_shell_read_variable(reader, value, TRUE))
      g_string_append_c(value, *reader->at++);
  return json_string(g_strstrip(g_strdelimit(value->str, "\"", ' ')));
}

/* Passes PowerShell's type and scope, as in "[int]$script:NAME". */
static const char *
powershell_name_at(const char *at)
{
  gsize type = *at == '[' ? strspn(at + 1, NAME_LETTERS) : 0;

  at += type > 0 && at[type + 1] == ']' ? type + 2 + strspn(at + type + 2, " ") : 0;
  if (*at++ != '$')
    return NULL;
  return at + (strncmp(at, "script:", 7) == 0 || strncmp(at, "global:", 7) == 0 ? 7 : 0);
}

static void
assign(GraftShellReader *reader, const char *name, gsize length, gboolean is_sh, json_t *value)
{
  json_t *before = json_object_getn(reader->variables, name, length);
  g_autofree char *lower = g_ascii_strdown(name, (gssize) length);

  if (!is_sh)
    json_object_set_new(reader->caseless, lower, json_true());
  else if (!reader->is_declaring && json_object_getn(reader->prefixes, name, length) == NULL)
    json_object_setn(reader->prefixes, name, length, before != NULL ? before : json_false());
  graft_shell_set_variable(reader, name, length, value);
}

/* Reads NAME=VALUE, cmd's "set NAME=VALUE" or PowerShell's "$NAME = VALUE", if one is next. */
static gboolean
read_assignment(GraftShellReader *reader)
{
  const char *name = powershell_name_at(reader->at);
  gboolean is_cmd = g_ascii_strncasecmp(reader->at, "set ", 4) == 0, is_powershell = name != NULL;

  if (!is_powershell)
    name = reader->at + (is_cmd ? 4 + (reader->at[4] == '"') : 0);

  gsize scope = is_powershell && strncmp(name, "env:", 4) == 0 ? 4 : 0;
  gsize length = scope + strspn(name + scope, NAME_LETTERS);
  const char *sign = name + length + (is_powershell ? strspn(name + length, " ") : 0);
  gsize modifier = strspn(sign, is_powershell ? "+-*/%" : "+[]0123456789");

  if (length == 0 || (sign[modifier] != '=' && !(is_powershell && modifier == 2)))
    return FALSE;
  reader->at = sign + modifier + (sign[modifier] == '=');
  reader->at += is_powershell ? strspn(reader->at, " ") : 0;
  reader->at += is_powershell && strncmp(reader->at, "@{", 2) == 0;

  gboolean is_list = (*reader->at == '(' && !is_cmd) || (*reader->at == '{' && is_powershell);
  gboolean is_computed = is_powershell && strchr("\"'$-.0123456789", *reader->at) == NULL;

  if (is_list)
    graft_shell_skip_brackets(reader);

  g_autoptr(json_t) value = is_cmd ? read_to_line_end(reader) : graft_shell_read_word(reader);
  gboolean is_stale = reader->has_declared && memchr(sign, '$', reader->at - sign) != NULL;
  gboolean may_fail =
    reader->has_constants && json_object_getn(reader->variables, name, length) != NULL;
  gboolean is_unknown =
    is_stale || may_fail || reader->is_piped || modifier > 0 || is_list || is_computed ||
    reader->has_attributes || !reader->starts_command ||
    (is_powershell && (!ends_command(reader->at) || strchr("},)", reader->at[-1]) != NULL));

  assign(reader, name, length, !is_cmd && !is_powershell,
         is_unknown ? NULL : g_steal_pointer(&value));
  reader->has_declared = reader->is_declaring;
  return TRUE;
}

static void
forget_prefixes(GraftShellReader *reader)
{
  json_decref(reader->prefixes); /* clearing would visit every bucket that it ever had */
  reader->prefixes = json_object();
}

/* Assignments before a command go to its environment, and not to its words or to what follows. */
static void
undo_prefixes(GraftShellReader *reader)
{
  const char *name;
  json_t *before;

  json_object_foreach (reader->prefixes, name, before) {
    if (json_is_false(before))
      json_object_del(reader->variables, name);
    else
      json_object_set(reader->variables, name, before);
  }
  forget_prefixes(reader);
}

/* Reads "NAME()" or "function NAME", if one is next. */
static gboolean
read_function_name(GraftShellReader *reader)
{
  gboolean has_keyword = starts_with_word(reader->at, "function");
  const char *name = reader->at + (has_keyword ? 8 + strspn(reader->at + 8, " \t") : 0);
  gsize length = strspn(name, NAME_LETTERS "-");
  const char *rest = name + length + strspn(name + length, " \t");

  if (length == 0 || (!has_keyword && strncmp(rest, "()", 2) != 0))
    return FALSE;
  reader->at = rest;
  if (*rest == '(')
    graft_shell_skip_brackets(reader);

  g_autofree char *lower = g_ascii_strdown(name, (gssize) length);

  if (json_object_get(reader->functions, lower) == NULL)
    json_object_set_new(reader->functions, lower, json_object());
  reader->next_function = json_object_get(reader->functions, lower);
  if (++reader->words > GRAFT_MAX_IMPORT_VALUES)
    reader->problem = GRAFT_TOO_MANY_VALUES;
  return TRUE;
}

static void
end_branch(GraftShellReader *reader)
{
  json_t *block = json_array_get(reader->blocks, json_array_size(reader->blocks) - 1), *name;
  gsize index;

  json_array_foreach (block, index, name)
    json_object_set_new(reader->variables, json_string_value(name), json_null());
  json_array_clear(block);
}

static gboolean
equals_any(const char *word, const char *const *keywords)
{
  while (*keywords != NULL && g_ascii_strcasecmp(word, *keywords) != 0)
    keywords++;
  return *keywords != NULL;
}

static json_t *
last_words(const GraftShellReader *reader)
{
  return json_object_get(json_array_get(reader->commands, json_array_size(reader->commands) - 1),
                         "words");
}

/* Follows the blocks that the word @typed opens or closes. Returns whether a command comes next. */
static gboolean
follow_blocks(GraftShellReader *reader, const char *typed)
{
  const json_t *words = last_words(reader);
  const char *before = graft_text_at(words, json_array_size(words) - 1);
  gboolean is_pattern = g_str_has_suffix(typed, ")") &&
                        (reader->starts_command || g_strcmp0(before, "in") == 0); /* of a "case" */
  gboolean is_first = reader->starts_command;
  gboolean closes = *typed == '}' ||
                    (is_first && (*typed == ')' || is_one_of(typed, "fi", "elif", "done", "esac")));
  gboolean opens = g_str_has_suffix(typed, "{") || g_str_equal(typed, "(") ||
                   (is_first && is_one_of(typed, "then", "do", "case"));
  gboolean turns = is_first && is_one_of(typed, "else");

  if (closes || turns)
    end_branch(reader);
  if (closes)
    json_array_remove(reader->blocks, json_array_size(reader->blocks) - 1);
  if (opens && json_array_size(reader->blocks) == GRAFT_MAX_NESTING)
    reader->problem = GRAFT_TOO_MANY_VALUES;
  if (closes && json_array_size(reader->blocks) <= reader->function_depth)
    reader->function = NULL;
  if (opens && reader->function == NULL) {
    reader->function = reader->next_function;
    reader->function_depth = json_array_size(reader->blocks);
  }
  reader->next_function = NULL;
  if (opens)
    json_array_append_new(reader->blocks, json_array());
  reader->is_guarded |= turns && json_array_size(reader->blocks) == 0;
  return closes || opens || turns || is_pattern;
}

/* Such a file sets none of the script's own variables. */
static gboolean
chooses_python(const char *file)
{
  return strstr(file, "activate") != NULL || strstr(file, "conda") != NULL ||
         g_str_has_suffix(file, "shrc") || g_str_has_suffix(file, "profile");
}

static void
set_all_unknown(GraftShellReader *reader, const char *cause)
{
  const char *name;
  json_t *value;

  /* The visits count, since every line could ask for them. */
  if ((reader->words += json_object_size(reader->variables)) > GRAFT_MAX_IMPORT_VALUES)
    reader->problem = GRAFT_TOO_MANY_VALUES;
  reader->has_sourced = TRUE;
  json_object_foreach (reader->variables, name, value)
    if (!json_is_null(value) && !is_one_of(name, "HOME", "env:HOME", "PWD"))
      json_object_set_new(reader->variables, name,
                          json_sprintf(UNKNOWN_START "%s" UNKNOWN_END, cause));
}

/* Makes unknown the variables that the command @verb may change through its argument @word. */
static void
follow_argument(GraftShellReader *reader, const char *verb, const char *word, const char *typed)
{
  gsize count = json_array_size(last_words(reader));
  const char *before = graft_text_at(last_words(reader), count - 1);
  gboolean calls = count == 1 && is_one_of(verb, "call");

  if (is_one_of(verb, "read", "for", "select", "unset", "let", "set", "eval", "mapfile",
                "readarray", "getopts", "Set-Variable", "New-Variable", "Clear-Variable",
                "Remove-Variable") ||
      (g_str_equal(verb, "printf") && g_strcmp0(before, "-v") == 0))
    graft_shell_set_unknown(reader, word);
  if (g_str_has_prefix(verb, "((") || (count == 0 && g_str_has_prefix(typed, "((")) ||
      (count == 1 && is_one_of(verb, "foreach", "for")))
    graft_shell_set_unknown(reader, typed);
  reader->has_jumped |= is_one_of(word, "goto") || (calls && *word == ':');
  if (count == 0 && is_one_of(word, "endlocal"))
    set_all_unknown(reader, "endlocal");
  if (is_one_of(verb, "sed", "tee", "perl", "Set-Content", "Out-File"))
    note_written(reader, word);
  if (count != 1 || chooses_python(word))
    return;
  if (is_one_of(verb, "source", ".")) {
    set_all_unknown(reader, "source");
    graft_shell_set_unknown(reader, "PWD");
  } else if (g_str_equal(verb, "eval") && strpbrk(typed, "$`") != NULL)
    set_all_unknown(reader, "eval");
  else if (calls &&
           (*word == ':' || g_str_has_suffix(word, ".bat") || g_str_has_suffix(word, ".cmd")))
    set_all_unknown(reader, "call");
}

/* Where the cd of these @words leads from @here, or NULL if that is unknown. */
static json_t *
destination(const json_t *words, const char *here)
{
  gsize index = 1, count = json_array_size(words);

  while (index + 1 < count &&
         is_one_of(graft_text_at(words, index), "/d", "-P", "-L", "--", "-Path", "-LiteralPath"))
    index++;

  const char *place = graft_text_at(words, index);

  if (index + 1 != count || *place == '-' || strpbrk(place, UNKNOWN_START "*?{(") != NULL ||
      strlen(place) + (here != NULL ? strlen(here) : 0) > MAX_FOLDER_BYTES)
    return NULL;
  if (graft_shell_is_absolute(place))
    return json_string(place);
  return here != NULL ? json_sprintf("%s/%s", here, place) : NULL;
}

/* Follows what the last command does to those after it. The working folder is the variable PWD. */
static void
end_command(GraftShellReader *reader)
{
  const json_t *words = last_words(reader);
  const char *verb = graft_text_at(words, 0);
  json_t *here = json_object_get(reader->variables, "PWD");
  gsize top = json_array_size(reader->pushed) - 1;

  if (reader->starts_command || verb == NULL)
    return;
  if (is_one_of(verb, "pushd", "Push-Location"))
    json_array_append(reader->pushed, here);
  if (is_one_of(verb, "cd", "chdir", "pushd", "Set-Location", "Push-Location")) {
    graft_shell_set_variable(reader, "PWD", 3, destination(words, json_string_value(here)));
  } else if (is_one_of(verb, "popd", "Pop-Location")) {
    graft_shell_set_variable(reader, "PWD", 3, json_incref(json_array_get(reader->pushed, top)));
    json_array_remove(reader->pushed, top);
  } else if (is_one_of(verb, "exit")) {
    reader->has_exited |=
      !reader->is_guarded && !reader->has_jumped && json_array_size(reader->blocks) == 0;
  } else if (is_one_of(verb, "if")) { /* cmd's has its command on the same line */
    for (gsize i = 1; i < json_array_size(words); i++)
      if (is_one_of(graft_text_at(words, i), "cd", "pushd", "popd"))
        graft_shell_set_variable(reader, "PWD", 3, NULL);
  }
}

static void
begin_command(GraftShellReader *reader, const char *verb)
{
  json_array_append_new(reader->commands,
                        json_pack("{s:[], s:b, s:b, s:O?, s:O*}", "words", "is_in_branch",
                                  json_array_size(reader->blocks) > 0 || reader->has_jumped,
                                  "is_guarded", reader->is_guarded || is_one_of(verb, "if"),
                                  "folder", json_object_get(reader->variables, "PWD"), "function",
                                  reader->function));
  graft_shell_capture(reader, "PWD");
  reader->line_has_test |= !is_one_of(verb, "cd", "pushd");
}

/* Reads the parenthesis of a subshell, which needs no space, if one is next. */
static gboolean
read_parenthesis(GraftShellReader *reader)
{
  if (reader->starts_command && strncmp(reader->at, "((", 2) != 0 &&
      graft_shell_take(reader, "(")) {
    reader->subshells++;
    follow_blocks(reader, "(");
  } else if (reader->subshells > 0 && graft_shell_take(reader, ")")) {
    end_command(reader);
    reader->subshells--;
    reader->starts_command = TRUE;
    follow_blocks(reader, ")");
  } else {
    return FALSE;
  }
  return TRUE;
}

/* Reads a word of "export", "declare" or the like that is no assignment, if one is next. */
static gboolean
read_declaration(GraftShellReader *reader)
{
  const char *at = reader->at;

  if (reader->is_declaring && *at == '-') {
    reader->at += 1 + strspn(at + 1, NAME_LETTERS);
    reader->has_constants |= memchr(at, 'r', reader->at - at) != NULL;
    reader->has_attributes |= at + 1 + strspn(at + 1, "grx") != reader->at;
  } else if (reader->is_declaring && strchr("\"'", *at) != NULL) {
    graft_shell_set_unknown(reader, at);
    json_decref(graft_shell_read_word(reader));
  } else if (starts_with_word(at, "export", "local", "readonly", "declare", "typeset", "%env")) {
    reader->at += strcspn(at, " \t\n");
    reader->is_declaring = TRUE;
    reader->has_constants |= *at == 'r';
    reader->has_attributes = *at == 'l' && reader->function == NULL;
  } else if (reader->is_declaring) {
    json_decref(graft_shell_read_word(reader));
  }
  return reader->at > at;
}

static void
read_command_word(GraftShellReader *reader)
{
  const char *start = reader->at;
  const char *verb = graft_text_at(last_words(reader), 0);

  /* As in "if defined A set B=1". Among flags, such a word is a value. */
  if ((reader->starts_command || (verb != NULL && is_one_of(verb, "if"))) &&
      read_assignment(reader))
    return;
  if (reader->starts_command && (read_declaration(reader) || read_function_name(reader)))
    return;
  undo_prefixes(reader);

  g_autoptr(json_t) word = graft_shell_read_word(reader);
  g_autofree char *typed = g_strndup(start, reader->at - start);
  const char *text = json_string_value(word);

  if (*typed == '}')
    end_command(reader);
  if (word == NULL || follow_blocks(reader, typed)) {
    reader->starts_command = TRUE;
    return;
  }
  if (verb == NULL || (reader->starts_command && !g_str_has_prefix(text, "--"))) {
    begin_command(reader, text);
    verb = "";
    if (reader->is_cmd && is_one_of(text, "echo", "title") &&
        memchr(reader->at, '\'', strcspn(reader->at, "\n&>")) != NULL) /* which is no quote there */
      reader->at += strcspn(reader->at, "\n&>");
  }
  follow_argument(reader, verb, text, typed);
  if (json_object_get(reader->written, file_name_in(text)) != NULL)
    json_array_append_new(last_words(reader), json_sprintf("%.*s" UNKNOWN_START "%s" UNKNOWN_END,
                                                           (int) (file_name_in(text) - text), text,
                                                           file_name_in(text)));
  else
    json_array_append(last_words(reader), word);
  reader->starts_command = FALSE;
}

static void
read_separator(GraftShellReader *reader)
{
  gboolean awaits_command = reader->starts_command && reader->is_chained;

  gboolean is_pipe = reader->at[0] == '|' && reader->at[1] != '|';

  end_command(reader);
  /* Either side of a pipe, and a job in the background, set variables only for themselves. */
  if (is_pipe || (!reader->is_cmd && reader->at[0] == '&' && reader->at[1] != '&'))
    undo_prefixes(reader);
  forget_prefixes(reader);
  if (graft_shell_take(reader, "&&") || graft_shell_take(reader, "||")) {
    reader->is_guarded = reader->line_has_test || reader->at[-1] == '|';
    reader->is_chained = TRUE;
  } else if (reader->is_cmd &&
             graft_shell_take(reader, "&")) { /* cmd's "if" rules the rest of its line */
    const char *verb = graft_text_at(last_words(reader), 0);

    reader->is_guarded |= verb != NULL && !reader->starts_command && is_one_of(verb, "if");
  } else {
    if (strncmp(reader->at++, ";;", 2) == 0)
      end_branch(reader);
    if (reader->at[-1] == '\n')
      skip_heredocs(reader);
    if (!awaits_command)
      reader->is_guarded = reader->line_has_test = FALSE;
    reader->is_piped = is_pipe;
  }
  reader->starts_command = TRUE;
  reader->is_declaring = reader->has_attributes = reader->has_declared = FALSE;
}

/* Removes the commands of unused functions, and notes what changes before a function is called. */
static json_t *
resolve_functions(const GraftShellReader *reader)
{
  json_t *commands = json_array(), *command, *word;
  gsize index, position;

  json_array_foreach (reader->commands, index, command) {
    json_array_foreach (json_object_get(command, "words"), position, word) {
      g_autofree char *lower = g_ascii_strdown(json_string_value(word), -1);

      json_object_set(json_object_get(reader->functions, lower), "is_called", json_true());
    }
  }
  json_array_foreach (reader->commands, index, command) {
    const json_t *function = json_object_get(command, "function");
    json_t *changed = json_object_get(function, "changed");

    if (json_object_get(function, "has_moved") != NULL)
      json_object_set(command, "folder", json_null());
    if (changed != NULL)
      json_object_set(command, "changed", changed);
    if (function == NULL || json_object_get(function, "is_called") != NULL)
      json_array_append(commands, command);
  }
  return commands;
}

json_t *
graft_shell_parse(const char *text, const char *name, const char *folder, GError **error)
{
  g_autoptr(json_t) kept =
    json_pack("[{ssssss}[][][][]{}{}{}{}]", "HOME", "~", "env:HOME", "~", "PWD", ".");
  GraftShellReader reader = {
    .at = text,
    .variables = json_array_get(kept, 0),
    .blocks = json_array_get(kept, 1),
    .commands = json_array_get(kept, 2),
    .heredocs = json_array_get(kept, 3),
    .pushed = json_array_get(kept, 4),
    .caseless = json_array_get(kept, 5),
    .written = json_array_get(kept, 6),
    .functions = json_array_get(kept, 7),
    .captured = json_array_get(kept, 8),
    .prefixes = json_object(),
    .folder = g_utf8_validate(folder, -1, NULL) ? folder : NULL,
    .is_cmd = has_line(text, "^[ \t]*+(@echo off|set \"?\\w++=)"),
    .changes_folder = has_line(text, "\\b(cd|chdir|pushd|(set|push)-location)[ \t]"),
    .starts_command = TRUE,
  };
  int line = 1;

  while (*reader.at != '\0' && reader.problem == NULL && !reader.has_exited) {
    if (graft_shell_space_at(reader.at) > 0) {
      reader.at += graft_shell_space_at(reader.at);
    } else if (strchr("\n;&|", *reader.at) != NULL) {
      read_separator(&reader);
    } else if (!skip_comment(&reader) && !read_redirection(&reader)) {
      reader.is_chained = FALSE;
      if (!read_parenthesis(&reader))
        read_command_word(&reader);
    }
  }
  json_decref(reader.prefixes);
  if (reader.problem == NULL)
    return resolve_functions(&reader);
  for (const char *at = text; at < reader.at; at++)
    line += *at == '\n';
  return graft_refuse_null(error, _("“%s”, line %u: %s"), name, line, reader.problem);
}

gboolean
graft_shell_is_absolute(const char *path)
{
  return (*path != '\0' && strchr("/\\~", *path) != NULL) ||
         (g_ascii_isalpha(*path) && path[1] == ':');
}

char *
graft_shell_unknown_part(const char *word)
{
  const char *start = strstr(word, UNKNOWN_START);

  return start != NULL ? g_strndup(start + 1, strcspn(start + 1, UNKNOWN_END)) : NULL;
}
