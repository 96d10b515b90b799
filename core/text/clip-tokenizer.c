#include "text/clip-tokenizer.h"

#include "base/file.h"
#include "text/bpe.h"

#define START "<|startoftext|>"
#define END "<|endoftext|>"

/* Unicode's White_Space, which is not quite PCRE's \s. */
#define SPACE \
  "\\t-\\r "  \
  "\\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"
#define WORDS \
  "(<\\|(?:start|end)oftext\\|>)|'(?:s|t|re|ve|m|ll|d)|\\p{L}+|\\p{N}|[^" SPACE "\\p{L}\\p{N}]+"

/* A token that is recognised wherever it stands, even inside a word. */
typedef struct {
  char *text;
  gint32 id;
  gboolean normalized; /* sought after lower-casing, not before */
  gboolean listed;     /* with its id, in the tokenizer's files */
} AddedToken;

struct GraftClipTokenizer {
  GraftBpe *bpe;
  GRegex *words;
  GArray *added;
  gint32 start, end, pad, unknown;
};

static void
added_token_clear(gpointer token)
{
  g_free(((AddedToken *) token)->text);
}

/* NFC, then lower case one character at a time, whatever the locale. */
static char *
normalize(const char *text, gssize length)
{
  g_autofree char *composed = g_utf8_normalize(text, length, G_NORMALIZE_NFC);
  GString *lower = g_string_new(NULL);

  for (const char *at = composed; at != NULL && *at != '\0'; at = g_utf8_next_char(at)) {
    gunichar c = g_utf8_get_char(at);

    if (c == 0x130) /* İ keeps its dot */
      g_string_append(lower, "i\u0307");
    else if (c >= 0x2160 && c <= 0x216f) /* Roman numerals and circled letters have cases too */
      g_string_append_unichar(lower, c + 16);
    else if (c >= 0x24b6 && c <= 0x24cf)
      g_string_append_unichar(lower, c + 26);
    else
      g_string_append_unichar(lower, g_unichar_tolower(c));
  }
  return g_string_free(lower, FALSE);
}

/* @entry is a string, or an object with "content". @id is −1 for a token that is only named for a
 * role. As in transformers, the last such naming decides how it is matched, unless it is listed. */
static gint32
add_token(GraftClipTokenizer *tokenizer, const json_t *entry, gint64 id)
{
  const char *text =
    json_is_string(entry) ? json_string_value(entry) : graft_json_get_string(entry, "content");

  if (text == NULL || *text == '\0')
    return -1;
  for (guint i = tokenizer->added->len; i-- > 0;) {
    const AddedToken *known = &g_array_index(tokenizer->added, AddedToken, i);

    if (g_str_equal(known->text, text) && known->listed)
      return known->id;
    if (g_str_equal(known->text, text))
      g_array_remove_index(tokenizer->added, i);
  }

  AddedToken token = {.id = id >= 0 ? (gint32) MIN(id, G_MAXINT32)
                                    : graft_bpe_lookup(tokenizer->bpe, text),
                      .normalized = json_is_true(json_object_get(entry, "normalized")),
                      .listed = id >= 0};
  token.text = token.normalized ? normalize(text, -1) : g_strdup(text);
  g_array_append_val(tokenizer->added, token);
  return token.id;
}

static gint32
add_special_token(GraftClipTokenizer *tokenizer, const json_t *config, const char *role,
                  const char *usual)
{
  g_autoptr(json_t) fallback = json_string(usual);
  const json_t *entry = json_object_get(config, role);

  return add_token(tokenizer, entry == NULL || json_is_null(entry) ? fallback : entry, -1);
}

static json_t *
read_merges(const char *path, GError **error)
{
  g_autofree char *text = graft_file_read_text(path, 64 * GRAFT_MIB, error);
  json_t *merges = text != NULL ? json_array() : NULL;

  for (char *line, *rest = text; (line = strsep(&rest, "\n")) != NULL;)
    if (*line != '\0' && !g_str_has_prefix(line, "#version"))
      json_array_append_new(merges, json_string(line));
  return merges;
}

static gboolean
load_vocabulary(GraftClipTokenizer *tokenizer, const char *path, const char *folder, GError **error)
{
  g_autoptr(json_t) root = graft_json_read(path, error);
  json_t *entry;
  gsize index;

  if (root == NULL)
    return FALSE;
  if (g_str_has_suffix(path, "vocab.json")) {
    g_autofree char *merges_path = g_build_filename(folder, "merges.txt", NULL);
    g_autoptr(json_t) merges = read_merges(merges_path, error);

    tokenizer->bpe =
      merges != NULL ? graft_bpe_new(root, merges, "</w>", merges_path, error) : NULL;
    return tokenizer->bpe != NULL;
  }

  const json_t *model = json_object_get(root, "model");
  tokenizer->bpe = graft_bpe_new(json_object_get(model, "vocab"), json_object_get(model, "merges"),
                                 "</w>", path, error);
  if (tokenizer->bpe == NULL)
    return FALSE;
  json_array_foreach (json_object_get(root, "added_tokens"), index, entry)
    add_token(tokenizer, entry, json_integer_value(json_object_get(entry, "id")));
  return TRUE;
}

static json_t *
read_if_present(const char *folder, const char *name, GError **error)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  return graft_path_exists(folder, name) ? graft_json_read(path, error) : json_object();
}

static gboolean
load_special_tokens(GraftClipTokenizer *tokenizer, const char *folder, GError **error)
{
  g_autoptr(json_t) config = read_if_present(folder, "tokenizer_config.json", error);
  g_autoptr(json_t) map =
    config != NULL ? read_if_present(folder, "special_tokens_map.json", error) : NULL;
  json_t *decoder = json_object_get(config, "added_tokens_decoder"), *entry;
  const char *id;

  if (map == NULL)
    return FALSE;
  /* In older folders the map wins: that is how Stable Diffusion 2 comes to pad with "!". */
  if (decoder == NULL)
    json_object_update(config, map);
  json_object_foreach (decoder, id, entry)
    add_token(tokenizer, entry, g_ascii_strtoll(id, NULL, 10));

  tokenizer->start = add_special_token(tokenizer, config, "bos_token", START);
  tokenizer->end = add_special_token(tokenizer, config, "eos_token", END);
  tokenizer->unknown = add_special_token(tokenizer, config, "unk_token", END);
  tokenizer->pad = add_special_token(tokenizer, config, "pad_token", END);
  return TRUE;
}

static gboolean
ids_fit(const GraftClipTokenizer *tokenizer, int vocabulary_size)
{
  gboolean fit =
    MIN(MIN(tokenizer->start, tokenizer->end), MIN(tokenizer->unknown, tokenizer->pad)) >= 0 &&
    graft_bpe_highest_id(tokenizer->bpe) < vocabulary_size;

  for (guint i = 0; i < tokenizer->added->len; i++)
    fit &= (guint32) g_array_index(tokenizer->added, AddedToken, i).id < (guint32) vocabulary_size;
  return fit;
}

GraftClipTokenizer *
graft_clip_tokenizer_open(GraftRepository *repository, const char *folder, int vocabulary_size,
                          GError **error)
{
  g_autofree char *path = graft_repository_find(
    repository, folder, GRAFT_STRINGS("tokenizer.json", "vocab.json"),
    GRAFT_STRINGS("tokenizer_config.json", "special_tokens_map.json", "merges.txt"), error);
  if (path == NULL)
    return NULL;

  g_autofree char *local = g_path_get_dirname(path);
  g_autoptr(GraftClipTokenizer) tokenizer = g_new0(GraftClipTokenizer, 1);

  tokenizer->words = g_regex_new(WORDS, 0, 0, NULL);
  tokenizer->added = g_array_new(FALSE, FALSE, sizeof(AddedToken));
  g_array_set_clear_func(tokenizer->added, added_token_clear);
  if (!load_vocabulary(tokenizer, path, local, error) ||
      !load_special_tokens(tokenizer, local, error))
    return NULL;
  if (!ids_fit(tokenizer, vocabulary_size))
    return graft_refuse_null(error,
                             _("The tokenizer in “%s” does not fit the text encoder’s %d tokens. "
                               "Use the two from one model."),
                             local, vocabulary_size);
  return g_steal_pointer(&tokenizer);
}

void
graft_clip_tokenizer_free(GraftClipTokenizer *tokenizer)
{
  g_clear_pointer(&tokenizer->bpe, graft_bpe_free);
  g_regex_unref(tokenizer->words);
  g_array_unref(tokenizer->added);
  g_free(tokenizer);
}

static void
encode_words(const GraftClipTokenizer *tokenizer, const char *text, gssize length, GArray *ids)
{
  g_autoptr(GMatchInfo) match = NULL;

  g_regex_match_full(tokenizer->words, text, length, 0, 0, &match, NULL);
  for (; g_match_info_matches(match); g_match_info_next(match, NULL)) {
    int begin = 0, end = 0;

    g_match_info_fetch_pos(match, 0, &begin, &end);
    if (g_match_info_get_match_count(match) == 1) {
      graft_bpe_encode(tokenizer->bpe, text + begin, end - begin, tokenizer->unknown, ids);
      continue;
    }
    /* It only looks like a special token, having been lower-cased, and counts as three words. */
    graft_bpe_encode(tokenizer->bpe, text + begin, 2, tokenizer->unknown, ids);
    graft_bpe_encode(tokenizer->bpe, text + begin + 2, end - begin - 4, tokenizer->unknown, ids);
    graft_bpe_encode(tokenizer->bpe, text + end - 2, 2, tokenizer->unknown, ids);
  }
}

/* The longest added token that starts at @text, or NULL. */
static const AddedToken *
match_added(const GraftClipTokenizer *tokenizer, const char *text, gboolean normalized)
{
  const AddedToken *best = NULL;

  for (guint i = 0; i < tokenizer->added->len; i++) {
    const AddedToken *token = &g_array_index(tokenizer->added, AddedToken, i);

    if (token->normalized == normalized && strncmp(text, token->text, strlen(token->text)) == 0 &&
        (best == NULL || strlen(token->text) > strlen(best->text)))
      best = token;
  }
  return best;
}

/* Cuts @text at added tokens: once as it was written, and what lies between again, normalized. */
static void
encode_text(const GraftClipTokenizer *tokenizer, const char *text, gboolean normalized, GArray *ids)
{
  while (*text != '\0') {
    const AddedToken *token = NULL;
    gssize length = 0;

    while (text[length] != '\0' &&
           (token = match_added(tokenizer, text + length, normalized)) == NULL)
      length++;
    if (normalized) {
      encode_words(tokenizer, text, length, ids);
    } else {
      g_autofree char *lower = normalize(text, length);
      encode_text(tokenizer, lower, TRUE, ids);
    }
    if (token == NULL)
      return;
    g_array_append_vals(ids, &token->id, 1);
    text += length + strlen(token->text);
  }
}

int
graft_clip_tokenizer_encode(const GraftClipTokenizer *tokenizer, const char *text, gint32 *ids,
                            int capacity)
{
  g_autoptr(GArray) body = g_array_new(FALSE, FALSE, sizeof(gint32));
  g_autofree char *valid = g_utf8_make_valid(text, -1);

  encode_text(tokenizer, valid, FALSE, body);

  int kept = MIN((int) body->len, capacity - 2);
  ids[0] = tokenizer->start;
  for (int i = 1; i < capacity; i++)
    ids[i] = i <= kept ? g_array_index(body, gint32, i - 1) : tokenizer->pad;
  ids[kept + 1] = tokenizer->end;
  return (int) body->len + 2;
}
