#include "text/byte-tokenizer.h"

#include "base/array.h"
#include "text/added-tokens.h"
#include "text/bpe.h"
#include "text/unicode.h"

struct GraftByteTokenizer {
  GraftBpe *bpe;
  GRegex *words;
  GArray *added;
  char *(*normalize)(const char *text);
  gboolean whole_words; /* a word that is a token is not built up by merges */
  gint32 pad, largest;
};

typedef struct {
  GraftByteTokenizer *tokenizer;
  const GraftVocabulary *vocabulary;
  const char *folder;
  json_t *settings; /* tokenizer.json, or NULL */
  json_t *config;   /* tokenizer_config.json */
  const GraftTokenizerClass *class;
  gboolean of_class;
  GHashTable *added_ids; /* by their text as written */
} Loader;

static gboolean
is_unset(const json_t *value)
{
  return value == NULL || json_is_null(value) || json_is_false(value) ||
         (json_is_string(value) && json_string_length(value) == 0) ||
         (json_is_number(value) && json_number_value(value) == 0);
}

static gboolean
require_unset(const Loader *loader, const json_t *object, const char *const *names, GError **error)
{
  for (; *names != NULL; names++)
    if (!is_unset(json_object_get(object, *names)))
      return graft_vocabulary_refuse(loader->vocabulary, *names, json_object_get(object, *names),
                                     error);
  return TRUE;
}

static gboolean
read_normalizer(Loader *loader, const json_t *normalizer, GError **error)
{
  json_t *step;
  gsize index;

  if (graft_json_has_string(normalizer, "type", "NFC"))
    loader->tokenizer->normalize = graft_unicode_compose;
  else if (!is_unset(normalizer) && !graft_json_has_string(normalizer, "type", "Sequence"))
    return graft_vocabulary_refuse(loader->vocabulary, "normalizer",
                                   json_object_get(normalizer, "type"), error);
  json_array_foreach (json_object_get(normalizer, "normalizers"), index, step)
    if (!read_normalizer(loader, step, error))
      return FALSE;
  return TRUE;
}

/* One split by a pattern, then the byte alphabet. */
static gboolean
read_pre_tokenizer(Loader *loader, const json_t *sequence, GError **error)
{
  const json_t *steps = json_object_get(sequence, "pretokenizers");
  const json_t *split = json_array_get(steps, 0), *bytes = json_array_get(steps, 1);
  const json_t *pattern = json_object_get(split, "pattern");
  const char *expression = graft_json_get_string(pattern, "Regex");

  if (json_array_size(steps) != 2 || !graft_json_has_string(split, "type", "Split") ||
      !graft_json_has_string(bytes, "type", "ByteLevel"))
    return graft_vocabulary_refuse(loader->vocabulary, "pre_tokenizer", sequence, error);
  if (!graft_json_has_string(split, "behavior", "Isolated"))
    return graft_vocabulary_refuse(loader->vocabulary, "behavior",
                                   json_object_get(split, "behavior"), error);
  if (!json_is_false(json_object_get(bytes, "use_regex"))) /* it is on by default */
    return graft_vocabulary_refuse(loader->vocabulary, "use_regex", json_true(), error);
  if (expression == NULL || (loader->tokenizer->words = graft_unicode_pattern(expression)) == NULL)
    return graft_vocabulary_refuse(loader->vocabulary, "pattern", pattern, error);
  return require_unset(loader, split, GRAFT_STRINGS("invert"), error) &&
         require_unset(loader, bytes, GRAFT_STRINGS("add_prefix_space"), error);
}

static gboolean
read_rules(Loader *loader, GError **error)
{
  GraftByteTokenizer *tokenizer = loader->tokenizer;
  const json_t *model = json_object_get(loader->settings, "model");
  const json_t *class = json_object_get(loader->config, "tokenizer_class");

  if (loader->settings != NULL && !graft_json_has_string(model, "type", "BPE"))
    return graft_vocabulary_refuse(loader->vocabulary, "model", json_object_get(model, "type"),
                                   error);
  if (!require_unset(loader, loader->config, GRAFT_STRINGS("split_special_tokens"), error))
    return FALSE;

  loader->of_class = json_is_string(class)
                       ? g_str_has_prefix(json_string_value(class), loader->class->name)
                       : loader->settings == NULL;
  if (loader->of_class) {
    tokenizer->normalize = graft_unicode_compose;
    tokenizer->words = graft_unicode_pattern(loader->class->words);
    return require_unset(loader, loader->config, GRAFT_STRINGS("add_prefix_space"), error);
  }
  if (loader->settings == NULL)
    return graft_vocabulary_refuse(loader->vocabulary, "tokenizer_class", class, error);

  tokenizer->normalize = g_strdup;
  tokenizer->whole_words = json_is_true(json_object_get(model, "ignore_merges"));
  return read_normalizer(loader, json_object_get(loader->settings, "normalizer"), error) &&
         read_pre_tokenizer(loader, json_object_get(loader->settings, "pre_tokenizer"), error) &&
         require_unset(loader, model,
                       GRAFT_STRINGS("dropout", "unk_token", "continuing_subword_prefix",
                                     "end_of_word_suffix", "byte_fallback"),
                       error);
}

/* As in transformers, the ids in the files only give the order: a token that the vocabulary lacks
 * gets the next free id. */
static gboolean
add_token(Loader *loader, const json_t *entry, GError **error)
{
  GraftByteTokenizer *tokenizer = loader->tokenizer;
  const char *text = graft_added_token_text(entry);

  if (text == NULL || g_hash_table_contains(loader->added_ids, text))
    return TRUE;
  if (!require_unset(loader, entry, GRAFT_STRINGS("lstrip", "rstrip", "single_word"), error))
    return FALSE;

  GraftAddedToken token = {.id = graft_vocabulary_id(loader->vocabulary, text),
                           .normalized = json_is_true(json_object_get(entry, "normalized"))};
  if (token.id < 0) {
    tokenizer->largest += tokenizer->largest < G_MAXINT32;
    token.id = tokenizer->largest;
  }
  token.text = token.normalized ? tokenizer->normalize(text) : g_strdup(text);
  g_array_append_val(tokenizer->added, token);
  g_hash_table_insert(loader->added_ids, g_strdup(text), GINT_TO_POINTER(token.id));
  return TRUE;
}

/* The special tokens that the configuration names, whether or not it lists them. */
static json_t *
collect_named(const Loader *loader)
{
  const char *const *roles = GRAFT_STRINGS("bos_token", "eos_token", "unk_token", "sep_token",
                                           "pad_token", "cls_token", "mask_token");
  json_t *named = json_array();

  if (loader->of_class)
    json_object_update_missing_new(
      loader->config, json_pack("{ssssss}", "eos_token", loader->class->end, "unk_token",
                                loader->class->end, "pad_token", loader->class->end));
  json_object_update_missing_new(
    loader->config,
    json_pack("{sO?}", "pad_token",
              json_object_get(json_object_get(loader->settings, "padding"), "pad_token")));
  for (; *roles != NULL; roles++)
    json_array_append(named, json_object_get(loader->config, *roles));
  json_array_extend(named, json_object_get(loader->config, "additional_special_tokens"));
  json_array_extend(named, json_object_get(loader->config, "extra_special_tokens"));
  return named;
}

static gboolean
is_named(const json_t *named, const char *text)
{
  json_t *entry;
  gsize index;

  json_array_foreach (named, index, entry)
    if (g_strcmp0(graft_added_token_text(entry), text) == 0)
      return TRUE;
  return FALSE;
}

static int
compare_ids(const void *a, const void *b, G_GNUC_UNUSED gpointer data)
{
  return (GPOINTER_TO_INT(a) > GPOINTER_TO_INT(b)) - (GPOINTER_TO_INT(a) < GPOINTER_TO_INT(b));
}

/* The entries that the files list with an id, in the order of those ids. */
static GTree *
collect_listed(const Loader *loader, const json_t *named)
{
  GTree *listed = g_tree_new_full(compare_ids, NULL, NULL, (GDestroyNotify) json_decref);
  json_t *decoder = json_object_get(loader->config, "added_tokens_decoder"), *entry;
  const char *key;
  gsize index;

  json_object_foreach (json_object_get(loader->config, "added_tokens"), key, entry)
    g_tree_insert(listed, GINT_TO_POINTER(json_integer_value(entry)),
                  json_pack("{sssb}", "content", key, "normalized", !is_named(named, key)));
  if (decoder == NULL || !loader->of_class) {
    json_array_foreach (json_object_get(loader->settings, "added_tokens"), index, entry)
      g_tree_insert(listed, GINT_TO_POINTER(json_integer_value(json_object_get(entry, "id"))),
                    json_incref(entry));
  }
  json_object_foreach (decoder, key, entry)
    g_tree_insert(listed, GINT_TO_POINTER(g_ascii_strtoll(key, NULL, 10)), json_incref(entry));
  return listed;
}

static gboolean
read_added_tokens(Loader *loader, GError **error)
{
  g_autoptr(json_t) named = collect_named(loader);
  g_autoptr(GTree) listed = collect_listed(loader, named);
  const char *pad = graft_added_token_text(json_object_get(loader->config, "pad_token"));
  json_t *entry;
  gsize index;

  for (GTreeNode *node = g_tree_node_first(listed); node != NULL; node = g_tree_node_next(node))
    if (!add_token(loader, g_tree_node_value(node), error))
      return FALSE;
  json_array_foreach (named, index, entry)
    if (!add_token(loader, entry, error))
      return FALSE;
  if (pad == NULL)
    return graft_refuse(error,
                        _("The tokenizer in “%s” names no “pad_token”. Add the "
                          "tokenizer_config.json that was published with the model."),
                        loader->folder);
  loader->tokenizer->pad = GPOINTER_TO_INT(g_hash_table_lookup(loader->added_ids, pad));
  return TRUE;
}

GraftByteTokenizer *
graft_byte_tokenizer_load(GraftRepository *repository, const char *folder,
                          const GraftTokenizerClass *class, GError **error)
{
  g_autofree char *path =
    graft_repository_find(repository, folder, GRAFT_STRINGS("tokenizer.json", "vocab.json"),
                          GRAFT_STRINGS("tokenizer_config.json", "special_tokens_map.json",
                                        "added_tokens.json", "merges.txt"),
                          error);
  if (path == NULL)
    return NULL;

  g_autofree char *local = g_path_get_dirname(path);
  g_autoptr(json_t) config = graft_vocabulary_read_config(local, error);
  GraftVocabulary *vocabulary = config != NULL ? graft_vocabulary_read(path, error) : NULL;
  GraftBpe *bpe = vocabulary != NULL ? graft_bpe_new(vocabulary, "", error) : NULL;
  if (bpe == NULL)
    return NULL;

  g_autoptr(GraftByteTokenizer) tokenizer = g_new0(GraftByteTokenizer, 1);
  g_autoptr(GHashTable) added_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  Loader loader = {
    tokenizer, vocabulary, local, vocabulary->settings, config, class, .added_ids = added_ids};

  tokenizer->bpe = bpe;
  tokenizer->largest = vocabulary->highest_id;
  tokenizer->added = graft_added_tokens_new();
  if (!read_rules(&loader, error))
    return NULL;
  if (tokenizer->largest < 0)
    return graft_refuse_null(error, _("“%s” holds no tokens. Download the tokenizer again."), path);
  return read_added_tokens(&loader, error) ? g_steal_pointer(&tokenizer) : NULL;
}

void
graft_byte_tokenizer_free(GraftByteTokenizer *tokenizer)
{
  graft_bpe_free(tokenizer->bpe);
  g_clear_pointer(&tokenizer->words, g_regex_unref);
  g_array_unref(tokenizer->added);
  g_free(tokenizer);
}

static void
encode_word(const GraftByteTokenizer *tokenizer, const char *word, gsize length, GArray *ids)
{
  if (length == 0)
    return;

  gint32 id = tokenizer->whole_words ? graft_bpe_lookup_word(tokenizer->bpe, word, length) : -1;
  if (id >= 0)
    g_array_append_val(ids, id);
  else
    graft_bpe_encode(tokenizer->bpe, word, length, -1, ids);
}

/* Each match is a word, and so is whatever lies between two. */
static void
encode_words(const void *data, const char *text, GArray *ids)
{
  const GraftByteTokenizer *tokenizer = data;
  g_autoptr(GArray) spans = graft_unicode_find_all(tokenizer->words, text);
  int done = 0;

  for (guint i = 0; i < spans->len; i++) {
    GraftTextSpan span = g_array_index(spans, GraftTextSpan, i);

    encode_word(tokenizer, text + done, span.begin - done, ids);
    encode_word(tokenizer, text + span.begin, span.end - span.begin, ids);
    done = span.end;
  }
  encode_word(tokenizer, text + done, strlen(text + done), ids);
}

GArray *
graft_byte_tokenizer_encode(const GraftByteTokenizer *tokenizer, const char *text)
{
  return graft_added_tokens_encode(
    tokenizer->added, &(GraftPlainText){tokenizer->normalize, encode_words, tokenizer}, text);
}

GArray *
graft_byte_tokenizer_encode_plain(const GraftByteTokenizer *tokenizer, const char *text)
{
  g_autoptr(GArray) none = graft_added_tokens_new();

  return graft_added_tokens_encode(
    none, &(GraftPlainText){tokenizer->normalize, encode_words, tokenizer}, text);
}

char *
graft_byte_tokenizer_decode(const GraftByteTokenizer *tokenizer, const GArray *ids)
{
  return graft_bpe_decode(tokenizer->bpe, ids);
}

gboolean
graft_byte_tokenizer_is_added(const GraftByteTokenizer *tokenizer, gint32 id)
{
  GRAFT_FOR_ELEMENTS (const GraftAddedToken, token, tokenizer->added)
    if (token->id == id)
      return TRUE;
  return FALSE;
}

gint32
graft_byte_tokenizer_pad_id(const GraftByteTokenizer *tokenizer)
{
  return tokenizer->pad;
}

gint32
graft_byte_tokenizer_largest_id(const GraftByteTokenizer *tokenizer)
{
  return tokenizer->largest;
}
