/* As a tree of JSON values, a vocabulary takes ten times the size of its file. So this file walks
 * the two long lists itself, and leaves everything else to Jansson. */
#include "text/vocabulary.h"

#include "base/file.h"

#include <math.h>

#define MAX_FILE_BYTES (64 * GRAFT_MIB)
#define MAX_VALUES 4000000 /* a token is one, and a merge three */
#define MAX_ADDED_TOKENS 10000

typedef struct {
  const char *at, *end;
  GString *string; /* the last one read */
  GraftVocabulary *vocabulary;
  json_t *object; /* where settings go */
} Reader;

typedef gboolean (*ReadItem)(Reader *reader);

static char
peek(Reader *reader)
{
  while (g_ascii_isspace(*reader->at))
    reader->at++;
  return *reader->at;
}

static gboolean
take(Reader *reader, char expected)
{
  if (peek(reader) != expected)
    return FALSE;
  reader->at++;
  return TRUE;
}

static json_t *
read_value(Reader *reader)
{
  json_error_t stop;
  json_t *value = json_loadb(reader->at, reader->end - reader->at,
                             JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &stop);

  reader->at += stop.position;
  return value;
}

static gboolean
read_string(Reader *reader)
{
  if (peek(reader) != '"')
    return FALSE;

  gsize plain = strcspn(reader->at + 1, "\"\\");
  if (reader->at[1 + plain] == '"') {
    g_string_append_len(g_string_truncate(reader->string, 0), reader->at + 1, (gssize) plain);
    reader->at += plain + 2;
    return TRUE;
  }

  g_autoptr(json_t) escaped = read_value(reader);
  if (escaped != NULL)
    g_string_assign(reader->string, json_string_value(escaped));
  return escaped != NULL;
}

/* @brackets is "[]" or "{}". In an object, @read_item finds its key in reader->string. */
static gboolean
read_items(Reader *reader, const char *brackets, ReadItem read_item)
{
  if (!take(reader, brackets[0]))
    return FALSE;
  if (take(reader, brackets[1]))
    return TRUE;
  do {
    if ((brackets[0] == '{' && !(read_string(reader) && take(reader, ':'))) || !read_item(reader))
      return FALSE;
  } while (take(reader, ','));
  return take(reader, brackets[1]);
}

static gboolean
read_token(Reader *reader)
{
  GraftVocabulary *vocabulary = reader->vocabulary;
  gint64 id = 0;

  if (!g_ascii_isdigit(peek(reader)))
    return FALSE;
  while (g_ascii_isdigit(*reader->at) && id < G_MAXINT32)
    id = 10 * id + (*reader->at++ - '0');
  if (id >= G_MAXINT32)
    return FALSE;
  g_hash_table_insert(vocabulary->ids,
                      g_string_chunk_insert(vocabulary->tokens, reader->string->str),
                      GINT_TO_POINTER(id));
  vocabulary->highest_id = MAX(vocabulary->highest_id, (gint32) id);
  return TRUE;
}

/* ["piece", score] */
static gboolean
read_piece(Reader *reader)
{
  GraftVocabulary *vocabulary = reader->vocabulary;
  char *end = NULL;

  if (!take(reader, '[') || !read_string(reader) || !take(reader, ','))
    return FALSE;

  double score = g_ascii_strtod(reader->at, &end);
  if (end == reader->at || !isfinite(score))
    return FALSE;
  reader->at = end;
  vocabulary->highest_id = (gint32) vocabulary->scores->len;
  g_hash_table_insert(vocabulary->ids,
                      g_string_chunk_insert(vocabulary->tokens, reader->string->str),
                      GINT_TO_POINTER(vocabulary->highest_id));
  g_array_append_val(vocabulary->scores, score);
  return take(reader, ']');
}

static void
add_half(GraftVocabulary *vocabulary, const char *token)
{
  g_string_append_len(vocabulary->merges, token, (gssize) strlen(token) + 1);
}

/* @line is "left right". */
static void
add_merge(GraftVocabulary *vocabulary, char *line)
{
  add_half(vocabulary, strsep(&line, " "));
  add_half(vocabulary, line != NULL ? line : "");
  vocabulary->n_merges++;
}

static gboolean
read_merge(Reader *reader)
{
  if (!take(reader, '[')) {
    if (!read_string(reader))
      return FALSE;
    add_merge(reader->vocabulary, reader->string->str);
    return TRUE;
  }
  for (const char *after = ",]"; *after != '\0'; after++) {
    if (!read_string(reader) || !take(reader, *after))
      return FALSE;
    add_half(reader->vocabulary, reader->string->str);
  }
  reader->vocabulary->n_merges++;
  return TRUE;
}

static gboolean
read_setting(Reader *reader)
{
  return json_object_set_new(reader->object, reader->string->str, read_value(reader)) == 0;
}

static gboolean
read_model_member(Reader *reader)
{
  if (g_str_equal(reader->string->str, "vocab") && peek(reader) == '{')
    return reader->vocabulary->scores->len == 0 && read_items(reader, "{}", read_token);
  if (g_str_equal(reader->string->str, "vocab") && peek(reader) == '[')
    return reader->vocabulary->highest_id < 0 && read_items(reader, "[]", read_piece);
  if (g_str_equal(reader->string->str, "merges"))
    return read_items(reader, "[]", read_merge);
  return read_setting(reader);
}

static gboolean
read_tokenizer_member(Reader *reader)
{
  reader->object = reader->vocabulary->settings;
  if (!g_str_equal(reader->string->str, "model"))
    return read_setting(reader);
  reader->object = json_object();
  json_object_set_new(reader->vocabulary->settings, "model", reader->object);
  return read_items(reader, "{}", read_model_member);
}

static gboolean
read_json(GraftVocabulary *vocabulary, const char *path, ReadItem read_member, GError **error)
{
  g_autofree char *text = graft_file_read_text(path, MAX_FILE_BYTES, error);
  if (text == NULL || !graft_json_check_size(text, strlen(text), MAX_VALUES, path, error))
    return FALSE;

  g_autoptr(GString) string = g_string_new(NULL);
  Reader reader = {text, text + strlen(text), string, .vocabulary = vocabulary};
  int line = 1;

  if (read_items(&reader, "{}", read_member) && peek(&reader) == '\0')
    return TRUE;
  for (const char *at = text; at < reader.at; at++)
    line += *at == '\n';
  return graft_refuse(error, _("“%s” is damaged at line %d. Download the tokenizer again."), path,
                      line);
}

/* Each is compared with each other, and with every place in a caption. */
static gboolean
check_added_tokens(const json_t *settings, const char *path, GError **error)
{
  static const char *const keys[] = {"added_tokens", "added_tokens_decoder",
                                     "additional_special_tokens", "extra_special_tokens"};

  for (gsize i = 0; i < G_N_ELEMENTS(keys); i++) {
    const json_t *tokens = json_object_get(settings, keys[i]);

    if (json_array_size(tokens) + json_object_size(tokens) > MAX_ADDED_TOKENS)
      return graft_refuse(error,
                          _("“%s” adds more than %d tokens. Use the tokenizer that was published "
                            "with the model."),
                          path, MAX_ADDED_TOKENS);
  }
  return TRUE;
}

static gboolean
read_merges_text(GraftVocabulary *vocabulary, GError **error)
{
  g_autofree char *text = graft_file_read_text(vocabulary->merges_path, MAX_FILE_BYTES, error);

  for (char *line, *rest = text; (line = strsep(&rest, "\n")) != NULL;)
    if (*line != '\0' && !g_str_has_prefix(line, "#version"))
      add_merge(vocabulary, line);
  return text != NULL;
}

GraftVocabulary *
graft_vocabulary_read(const char *path, GError **error)
{
  g_autoptr(GraftVocabulary) vocabulary = g_new0(GraftVocabulary, 1);
  g_autofree char *folder = g_path_get_dirname(path);
  gboolean read;

  vocabulary->tokens = g_string_chunk_new(GRAFT_MIB / 16);
  vocabulary->ids = g_hash_table_new(g_str_hash, g_str_equal);
  vocabulary->highest_id = -1;
  vocabulary->scores = g_array_new(FALSE, FALSE, sizeof(double));
  vocabulary->merges = g_string_new(NULL);
  if (g_str_has_suffix(path, "vocab.json")) {
    vocabulary->merges_path = g_build_filename(folder, "merges.txt", NULL);
    read = read_json(vocabulary, path, read_token, error) && read_merges_text(vocabulary, error);
  } else {
    vocabulary->merges_path = g_strdup(path);
    vocabulary->settings = json_object();
    read = read_json(vocabulary, path, read_tokenizer_member, error) &&
           check_added_tokens(vocabulary->settings, path, error);
  }
  return read ? g_steal_pointer(&vocabulary) : NULL;
}

void
graft_vocabulary_free(GraftVocabulary *vocabulary)
{
  g_string_chunk_free(vocabulary->tokens);
  g_hash_table_unref(vocabulary->ids);
  g_array_unref(vocabulary->scores);
  g_string_free(vocabulary->merges, TRUE);
  g_free(vocabulary->merges_path);
  json_decref(vocabulary->settings);
  g_free(vocabulary);
}

gint32
graft_vocabulary_id(const GraftVocabulary *vocabulary, const char *token)
{
  gpointer id;

  return g_hash_table_lookup_extended(vocabulary->ids, token, NULL, &id) ? GPOINTER_TO_INT(id) : -1;
}

gboolean
graft_vocabulary_refuse(const GraftVocabulary *vocabulary, const char *name, const json_t *value,
                        GError **error)
{
  g_autofree char *text = graft_json_to_text(value != NULL ? value : json_null());
  g_autofree char *folder = g_path_get_dirname(vocabulary->merges_path);

  return graft_refuse(error,
                      _("The tokenizer in “%s” sets “%s” to %s, which is not supported. Use the "
                        "tokenizer that was published with the model."),
                      folder, name, text);
}

static json_t *
read_if_present(const char *folder, const char *name, GError **error)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  return graft_path_exists(folder, name) ? graft_json_read(path, error) : json_object();
}

static json_t *
merge_config_files(const char *folder, GError **error)
{
  g_autoptr(json_t) config = read_if_present(folder, "tokenizer_config.json", error);

  if (config == NULL || json_object_get(config, "added_tokens_decoder") != NULL)
    return g_steal_pointer(&config);

  g_autoptr(json_t) map = read_if_present(folder, "special_tokens_map.json", error);
  json_t *added = map != NULL ? read_if_present(folder, "added_tokens.json", error) : NULL;
  if (added == NULL)
    return NULL;
  /* The map wins: that is how Stable Diffusion 2 comes to pad with "!". */
  json_object_update(config, map);
  json_object_set_new(config, "added_tokens", added);
  return g_steal_pointer(&config);
}

json_t *
graft_vocabulary_read_config(const char *folder, GError **error)
{
  g_autoptr(json_t) config = merge_config_files(folder, error);
  return config != NULL && check_added_tokens(config, folder, error) ? g_steal_pointer(&config)
                                                                     : NULL;
}
