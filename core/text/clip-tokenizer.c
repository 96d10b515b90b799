#include "text/clip-tokenizer.h"

#include "text/added-tokens.h"
#include "text/bpe.h"
#include "text/unicode.h"

#define START "<|startoftext|>"
#define END "<|endoftext|>"

#define WORDS "<\\|(?:start|end)oftext\\|>|'(?:s|t|re|ve|m|ll|d)|\\p{L}+|\\p{N}|[^\\s\\p{L}\\p{N}]+"

struct GraftClipTokenizer {
  GraftBpe *bpe;
  const GraftVocabulary *vocabulary; /* which that owns */
  GRegex *words;
  GArray *added;
  gint32 start, end, pad, unknown;
};

/* NFC, then lower case one character at a time, whatever the locale. */
static char *
normalize(const char *text)
{
  g_autofree char *composed = graft_unicode_compose(text);
  GString *lower = g_string_new(NULL);

  for (const char *at = composed; *at != '\0'; at = g_utf8_next_char(at)) {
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
  const char *text = graft_added_token_text(entry);

  if (text == NULL)
    return -1;
  for (guint i = tokenizer->added->len; i-- > 0;) {
    const GraftAddedToken *known = &g_array_index(tokenizer->added, GraftAddedToken, i);

    if (g_str_equal(known->text, text) && known->listed)
      return known->id;
    if (g_str_equal(known->text, text))
      g_array_remove_index(tokenizer->added, i);
  }

  GraftAddedToken token = {.id = id >= 0 ? (gint32) MIN(id, G_MAXINT32)
                                         : graft_vocabulary_id(tokenizer->vocabulary, text),
                           .normalized = json_is_true(json_object_get(entry, "normalized")),
                           .listed = id >= 0};
  token.text = token.normalized ? normalize(text) : g_strdup(text);
  g_array_append_val(tokenizer->added, token);
  return token.id;
}

static gint32
add_special_token(GraftClipTokenizer *tokenizer, const json_t *config, const char *role,
                  const char *otherwise)
{
  g_autoptr(json_t) fallback = json_string(otherwise);
  const json_t *entry = json_object_get(config, role);

  return add_token(tokenizer, entry == NULL || json_is_null(entry) ? fallback : entry, -1);
}

static gboolean
load_vocabulary(GraftClipTokenizer *tokenizer, const char *path, GError **error)
{
  GraftVocabulary *vocabulary = graft_vocabulary_read(path, error);
  json_t *entry;
  gsize index;

  tokenizer->bpe = vocabulary != NULL ? graft_bpe_new(vocabulary, "</w>", error) : NULL;
  if (tokenizer->bpe == NULL)
    return FALSE;
  tokenizer->vocabulary = vocabulary;
  json_array_foreach (json_object_get(vocabulary->settings, "added_tokens"), index, entry)
    add_token(tokenizer, entry, json_integer_value(json_object_get(entry, "id")));
  return TRUE;
}

static gboolean
load_special_tokens(GraftClipTokenizer *tokenizer, const char *folder, GError **error)
{
  g_autoptr(json_t) config = graft_vocabulary_read_config(folder, error);
  json_t *entry;
  const char *id;

  if (config == NULL)
    return FALSE;
  json_object_foreach (json_object_get(config, "added_tokens_decoder"), id, entry)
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
    tokenizer->vocabulary->highest_id < vocabulary_size;

  for (guint i = 0; i < tokenizer->added->len; i++)
    fit &=
      (guint32) g_array_index(tokenizer->added, GraftAddedToken, i).id < (guint32) vocabulary_size;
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

  tokenizer->words = graft_unicode_pattern(WORDS);
  tokenizer->added = graft_added_tokens_new();
  if (!load_vocabulary(tokenizer, path, error) || !load_special_tokens(tokenizer, local, error))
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
encode_words(const void *data, const char *text, GArray *ids)
{
  const GraftClipTokenizer *tokenizer = data;
  g_autoptr(GArray) spans = graft_unicode_find_all(tokenizer->words, text);

  for (guint i = 0; i < spans->len; i++) {
    GraftTextSpan span = g_array_index(spans, GraftTextSpan, i);
    int begin = span.begin, end = span.end;

    if (strncmp(text + begin, START, strlen(START)) != 0 &&
        strncmp(text + begin, END, strlen(END)) != 0) {
      graft_bpe_encode(tokenizer->bpe, text + begin, end - begin, tokenizer->unknown, ids);
      continue;
    }
    /* It only looks like a special token, having been lower-cased, and counts as three words. */
    graft_bpe_encode(tokenizer->bpe, text + begin, 2, tokenizer->unknown, ids);
    graft_bpe_encode(tokenizer->bpe, text + begin + 2, end - begin - 4, tokenizer->unknown, ids);
    graft_bpe_encode(tokenizer->bpe, text + end - 2, 2, tokenizer->unknown, ids);
  }
}

GArray *
graft_clip_tokenizer_encode(const GraftClipTokenizer *tokenizer, const char *text)
{
  return graft_added_tokens_encode(tokenizer->added,
                                   &(GraftPlainText){normalize, encode_words, tokenizer}, text);
}

GraftClipSpecialIds
graft_clip_tokenizer_special_ids(const GraftClipTokenizer *tokenizer)
{
  return (GraftClipSpecialIds){tokenizer->start, tokenizer->end, tokenizer->pad};
}
