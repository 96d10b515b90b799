/* Debian has no C library for TOML. This reader also takes a few things that the standard forbids,
 * such as opening a table twice, where their meaning is plain. */
#include "base/format.h"
#include "import/syntax.h"

typedef struct {
  const char *at;
  const char *problem; /* what is wrong, if more is known than the place */
  int values;
} Reader;

static json_t *read_value(Reader *reader, int depth);

static gboolean
take(Reader *reader, const char *expected)
{
  gboolean found = strncmp(reader->at, expected, strlen(expected)) == 0;

  reader->at += found ? strlen(expected) : 0;
  return found;
}

/* Passes over @blanks and comments. */
static void
skip(Reader *reader, const char *blanks)
{
  while (*(reader->at += strspn(reader->at, blanks)) == '#')
    reader->at += strcspn(reader->at, "\n");
}

static gboolean
count_value(Reader *reader, int depth)
{
  if (++reader->values > GRAFT_MAX_IMPORT_VALUES || depth > GRAFT_MAX_NESTING)
    reader->problem = GRAFT_TOO_MANY_VALUES;
  return reader->problem == NULL;
}

static gboolean
read_escape(Reader *reader, GString *text, gboolean is_long)
{
  static const char letters[] = "btnfr\"\\", meanings[] = "\b\t\n\f\r\"\\";
  const char *letter = *reader->at != '\0' ? strchr(letters, *reader->at) : NULL;
  int digits = *reader->at == 'u' ? 4 : *reader->at == 'U' ? 8 : 0, found = 0;
  gunichar character = 0;

  if (is_long && reader->at[strspn(reader->at, " \t")] == '\n') {
    reader->at += strspn(reader->at, " \t\n");
    return TRUE;
  }
  while (found < digits && g_ascii_isxdigit(reader->at[found + 1]))
    character = character << 4 | g_ascii_xdigit_value(reader->at[++found]);
  if (letter != NULL)
    character = (guchar) meanings[letter - letters];
  if (found < digits || character == 0 || !g_unichar_validate(character)) {
    reader->problem = _("Put a Windows path between single quotes, or double its backslashes.");
    return FALSE;
  }
  g_string_append_unichar(text, character);
  reader->at += digits + 1;
  return TRUE;
}

static char *
read_string(Reader *reader)
{
  const char *quotes = *reader->at == '"' ? "\"\"\"" : "'''";
  gboolean is_long = take(reader, quotes);
  g_autoptr(GString) text = g_string_new(NULL);

  take(reader, is_long ? "\n" : quotes + 2);
  /* A long string may end in quotes of its own. */
  while (is_long ? (strncmp(reader->at, quotes, 3) != 0 || reader->at[3] == quotes[0])
                 : *reader->at != quotes[0]) {
    if (*reader->at == '\0' || (*reader->at == '\n' && !is_long)) {
      reader->problem = _("A quote is not closed.");
      return NULL;
    }
    if (quotes[0] != '"' || !take(reader, "\\"))
      g_string_append_c(text, *reader->at++);
    else if (!read_escape(reader, text, is_long))
      return NULL;
  }
  reader->at += is_long ? 3 : 1;
  return g_string_free(g_steal_pointer(&text), FALSE);
}

static char *
read_word(Reader *reader, const char *also)
{
  const char *start = reader->at;

  while (g_ascii_isalnum(*reader->at) || (*reader->at != '\0' && strchr(also, *reader->at) != NULL))
    reader->at++;
  return reader->at > start ? g_strndup(start, reader->at - start) : NULL;
}

/* The table at @key, which is made if need be. Of a list of tables, it is the last. */
static json_t *
enter(json_t *table, const char *key)
{
  if (json_object_get(table, key) == NULL)
    json_object_set_new(table, key, json_object());

  json_t *inner = json_object_get(table, key);
  if (json_is_array(inner))
    inner = json_array_get(inner, json_array_size(inner) - 1);
  return json_is_object(inner) ? inner : NULL;
}

/* Returns the last part of a dotted key, and moves @table and @depth along the others. */
static char *
read_key(Reader *reader, json_t **table, int *depth)
{
  while (*table != NULL && count_value(reader, ++*depth)) {
    skip(reader, " \t");

    gboolean quoted = *reader->at == '"' || *reader->at == '\'';
    g_autofree char *key = quoted ? read_string(reader) : read_word(reader, "_-");

    skip(reader, " \t");
    if (key == NULL || !take(reader, "."))
      return g_steal_pointer(&key);
    *table = enter(*table, key);
  }
  return NULL;
}

static gboolean
read_pair(Reader *reader, json_t *table, int depth)
{
  g_autofree char *key = read_key(reader, &table, &depth);

  if (key == NULL || !take(reader, "="))
    return FALSE;
  if (json_object_get(table, key) != NULL) {
    reader->problem = _("This key is set for the second time.");
    return FALSE;
  }
  skip(reader, " \t");
  return json_object_set_new(table, key, read_value(reader, depth)) == 0;
}

/* Takes @items, an empty array or object. */
static json_t *
read_items(Reader *reader, json_t *items, const char *end, int depth)
{
  g_autoptr(json_t) owned = items;

  for (gboolean more = TRUE; skip(reader, " \t\n"), !take(reader, end); more = take(reader, ",")) {
    if (!more ||
        !(json_is_array(items) ? json_array_append_new(items, read_value(reader, depth + 1)) == 0
                               : read_pair(reader, items, depth)))
      return NULL;
    skip(reader, " \t\n");
  }
  return g_steal_pointer(&owned);
}

static json_t *
read_bare_value(Reader *reader)
{
  g_autofree char *word = read_word(reader, "_-+.:");
  g_autoptr(GString) digits = g_string_new(NULL);
  gint64 whole = 0;
  double real = 0;

  if (word == NULL)
    return NULL;
  if (g_str_equal(word, "true") || g_str_equal(word, "false"))
    return json_boolean(word[0] == 't');
  for (const char *at = word; *at != '\0'; at++)
    if (*at != '_')
      g_string_append_c(digits, *at);
  if (g_ascii_string_to_signed(digits->str, 10, G_MININT64, G_MAXINT64, &whole, NULL))
    return json_integer(whole);
  if (graft_parse_double(digits->str, &real))
    return json_real(real);
  if (strlen(word) == strlen("2000-01-01") && *reader->at == ' ' && g_ascii_isdigit(reader->at[1]))
    reader->at += strspn(reader->at, " 0123456789:.+-Z"); /* the time of day */

  const char *plain = word + strspn(word, "+-");
  return g_ascii_isdigit(*word) || g_str_equal(plain, "inf") || g_str_equal(plain, "nan")
           ? json_string(word)
           : NULL;
}

static json_t *
read_value(Reader *reader, int depth)
{
  if (!count_value(reader, depth))
    return NULL;
  if (take(reader, "["))
    return read_items(reader, json_array(), "]", depth);
  if (take(reader, "{"))
    return read_items(reader, json_object(), "}", depth);
  if (*reader->at != '"' && *reader->at != '\'')
    return read_bare_value(reader);

  g_autofree char *text = read_string(reader);
  return text != NULL ? json_string(text) : NULL;
}

/* Reads on from the first bracket, and returns the table that is opened. */
static json_t *
read_header(Reader *reader, json_t *table, int *depth)
{
  gboolean is_list = take(reader, "[");

  *depth = 0;

  g_autofree char *key = read_key(reader, &table, depth);
  if (key == NULL || !take(reader, is_list ? "]]" : "]"))
    return NULL;
  if (is_list && json_object_get(table, key) == NULL)
    json_object_set_new(table, key, json_array());
  if (is_list && json_array_append_new(json_object_get(table, key), json_object()) != 0)
    return NULL;
  return enter(table, key);
}

json_t *
graft_toml_parse(const char *text, const char *name, GError **error)
{
  g_autoptr(json_t) root = json_object();
  Reader reader = {.at = text};
  json_t *table = root;
  int depth = 0, line = 1;

  for (gboolean ok = TRUE; ok;) {
    skip(&reader, " \t\n");
    if (*reader.at == '\0')
      return g_steal_pointer(&root);
    if (take(&reader, "[")) {
      table = read_header(&reader, root, &depth);
      ok = table != NULL;
    } else {
      ok = read_pair(&reader, table, depth);
    }
    skip(&reader, " \t");
    ok = ok && (*reader.at == '\n' || *reader.at == '\0');
  }
  for (const char *at = text; at < reader.at; at++)
    line += *at == '\n';
  return graft_refuse_null(error, _("“%s” is not valid %s at line %d. %s"), name, "TOML", line,
                           reader.problem != NULL ? reader.problem
                                                  : _("Check its quotes, brackets and commas."));
}
