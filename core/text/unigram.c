#include "text/unigram.h"

#include "text/added-tokens.h"
#include "text/normalizer.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

#define METASPACE "▁" /* stands for a space */
#define END "</s>"
#define MAX_PIECE_BYTES 255
#define UNKNOWN_PENALTY 10 /* below the least likely piece */

struct GraftUnigram {
  GraftVocabulary *vocabulary;
  GArray *normalizer, *added;
  GRegex *runs;           /* of text that are encoded separately; NULL for the whole */
  gboolean adds_prefix;   /* of each run, as if a space came before it */
  gboolean splits;        /* a piece has a space only at its start */
  gboolean byte_fallback; /* of what is unknown */
  gsize longest;          /* piece, in bytes */
  double unknown_score;
  gint32 unknown, end, largest;
};

static gboolean
read_model(GraftUnigram *self, GError **error)
{
  const json_t *model = json_object_get(self->vocabulary->settings, "model");
  const json_t *type = json_object_get(model, "type"), *unknown = json_object_get(model, "unk_id");
  const GArray *scores = self->vocabulary->scores;
  GHashTableIter iter;
  gpointer piece;

  if (scores->len == 0 || (type != NULL && !graft_json_has_string(model, "type", "Unigram")))
    return graft_vocabulary_refuse(self->vocabulary, "model", type, error);
  if (!json_is_integer(unknown) || (guint64) json_integer_value(unknown) >= scores->len)
    return graft_vocabulary_refuse(self->vocabulary, "unk_id", unknown, error);
  self->unknown = (gint32) json_integer_value(unknown);
  self->largest = self->vocabulary->highest_id;
  self->byte_fallback = json_is_true(json_object_get(model, "byte_fallback"));
  for (guint i = 0; i < scores->len; i++)
    self->unknown_score =
      MIN(self->unknown_score, g_array_index(scores, double, i) - UNKNOWN_PENALTY);
  g_hash_table_iter_init(&iter, self->vocabulary->ids);
  while (g_hash_table_iter_next(&iter, &piece, NULL))
    self->longest = MAX(self->longest, MIN(strlen(piece), MAX_PIECE_BYTES));
  return TRUE;
}

/* Metaspace, perhaps after a split at white space. */
static gboolean
read_pre_tokenizer(GraftUnigram *self, GError **error)
{
  const json_t *all = json_object_get(self->vocabulary->settings, "pre_tokenizer"),
               *metaspace = all;
  const json_t *steps = json_object_get(all, "pretokenizers");

  if (json_array_size(steps) == 2 &&
      graft_json_has_string(json_array_get(steps, 0), "type", "WhitespaceSplit"))
    self->runs = graft_unicode_pattern("\\S+");
  if (json_array_size(steps) == (self->runs != NULL ? 2 : 1))
    metaspace = json_array_get(steps, json_array_size(steps) - 1);
  if (!graft_json_has_string(metaspace, "type", "Metaspace") ||
      !graft_json_has_string(metaspace, "replacement", METASPACE) ||
      graft_json_has_string(metaspace, "prepend_scheme", "first"))
    return graft_vocabulary_refuse(self->vocabulary, "pre_tokenizer", all, error);
  self->adds_prefix = !graft_json_has_string(metaspace, "prepend_scheme", "never") &&
                      !json_is_false(json_object_get(metaspace, "add_prefix_space"));
  self->splits = !json_is_false(json_object_get(metaspace, "split"));
  return TRUE;
}

static gboolean
read_added_tokens(GraftUnigram *self, GError **error)
{
  const json_t *entries = json_object_get(self->vocabulary->settings, "added_tokens");

  self->end = graft_vocabulary_id(self->vocabulary, END);
  for (gsize i = 0; i < json_array_size(entries); i++) {
    const json_t *entry = json_array_get(entries, i);
    const char *text = graft_added_token_text(entry);

    if (text == NULL)
      continue;

    GraftAddedToken token = {.id = graft_vocabulary_id(self->vocabulary, text),
                             .normalized = json_is_true(json_object_get(entry, "normalized"))};
    if (token.id < 0)
      token.id = ++self->largest;
    token.text = g_strdup(text);
    g_array_append_val(self->added, token);
  }
  return self->end >= 0 ||
         graft_refuse_option(
           error, "tokenizer",
           _("The tokenizer has no token “%s”, so it is another model’s. Check --tokenizer."), END);
}

GraftUnigram *
graft_unigram_load(GraftRepository *repository, const char *folder, GError **error)
{
  g_autofree char *path =
    graft_repository_find(repository, folder, GRAFT_STRINGS("tokenizer.json"), NULL, error);
  GraftVocabulary *vocabulary = path != NULL ? graft_vocabulary_read(path, error) : NULL;
  const json_t *unsupported = NULL;

  if (vocabulary == NULL)
    return NULL;

  g_autoptr(GraftUnigram) self = g_new0(GraftUnigram, 1);
  self->vocabulary = vocabulary;
  self->added = graft_added_tokens_new();
  if (!read_model(self, error) || !read_pre_tokenizer(self, error) ||
      !read_added_tokens(self, error))
    return NULL;
  self->normalizer =
    graft_normalizer_new(json_object_get(vocabulary->settings, "normalizer"), &unsupported);
  if (self->normalizer == NULL) {
    graft_vocabulary_refuse(self->vocabulary, "normalizer", json_object_get(unsupported, "type"),
                            error);
    return NULL;
  }
  return g_steal_pointer(&self);
}

void
graft_unigram_free(GraftUnigram *self)
{
  graft_vocabulary_free(self->vocabulary);
  g_clear_pointer(&self->normalizer, g_array_unref);
  g_clear_pointer(&self->runs, g_regex_unref);
  g_array_unref(self->added);
  g_free(self);
}

/* The likeliest pieces up to some byte of a word. */
typedef struct {
  double score;
  gsize length; /* of the last; 0 if none ends here */
  gint32 id;
} Path;

static void
relax(Path *start, gsize length, gint32 id, double score)
{
  Path *end = start + length;

  if (end->length == 0 || start->score + score > end->score)
    *end = (Path){start->score + score, length, id};
}

/* Viterbi's search. Of equally likely paths, that with the longer last piece wins. */
static Path *
search(const GraftUnigram *self, const char *word, gsize length)
{
  Path *paths = g_new0(Path, length + 1);
  char piece[MAX_PIECE_BYTES + 1];

  for (const char *start = word; start < word + length; start = g_utf8_next_char(start)) {
    gsize first = g_utf8_next_char(start) - start;
    gsize most = MIN(MAX(self->longest, first), (gsize) (word + length - start));

    for (gsize size = first; size <= most; size = g_utf8_next_char(start + size) - start) {
      memcpy(piece, start, size);
      piece[size] = '\0';

      gint32 id = graft_vocabulary_id(self->vocabulary, piece);
      if (id >= 0)
        relax(paths + (start - word), size, id,
              g_array_index(self->vocabulary->scores, double, id));
      else if (size == first)
        relax(paths + (start - word), size, self->unknown, self->unknown_score);
    }
  }
  return paths;
}

/* Backwards, if the vocabulary has a piece for each of its bytes. */
static gboolean
encode_bytes(const GraftUnigram *self, const char *text, gsize length, GArray *reversed)
{
  guint before = reversed->len;

  while (self->byte_fallback && length-- > 0) {
    char piece[8];

    g_snprintf(piece, sizeof piece, "<0x%02X>", (guchar) text[length]);

    gint32 id = graft_vocabulary_id(self->vocabulary, piece);
    if (id < 0) {
      g_array_set_size(reversed, before);
      break;
    }
    g_array_append_val(reversed, id);
  }
  return reversed->len > before;
}

/* Unknown characters in a row are one token. */
static void
encode_word(const GraftUnigram *self, const char *word, gsize length, GArray *ids)
{
  g_autofree Path *paths = search(self, word, length);
  g_autoptr(GArray) reversed = g_array_new(FALSE, FALSE, sizeof(gint32));

  for (gsize end = length, start; end > 0; end = start) {
    gint32 id = paths[end].id;

    start = end - paths[end].length;
    while (id == self->unknown && start > 0 && paths[start].id == id)
      start -= paths[start].length;
    if (id != self->unknown || !encode_bytes(self, word + start, end - start, reversed))
      g_array_append_val(reversed, id);
  }
  for (guint i = reversed->len; i > 0; i--)
    g_array_append_val(ids, g_array_index(reversed, gint32, i - 1));
}

static void
encode_run(const GraftUnigram *self, const char *text, gsize length, GArray *ids)
{
  g_autoptr(GString) marked = g_string_new(NULL);

  if (self->adds_prefix && length > 0 && *text != ' ' &&
      strncmp(text, METASPACE, strlen(METASPACE)) != 0)
    g_string_append(marked, METASPACE);
  for (gsize i = 0; i < length; i++)
    g_string_append_len(marked, text[i] == ' ' ? METASPACE : text + i, text[i] == ' ' ? -1 : 1);
  for (const char *word = marked->str, *end; *word != '\0'; word = end) {
    end = self->splits ? strstr(word + 1, METASPACE) : NULL;
    end = end != NULL ? end : marked->str + marked->len;
    encode_word(self, word, end - word, ids);
  }
}

static void
encode_words(const void *data, const char *text, GArray *ids)
{
  const GraftUnigram *self = data;
  g_autofree char *normal = graft_normalizer_apply(self->normalizer, text);

  if (self->runs == NULL) {
    encode_run(self, normal, strlen(normal), ids);
    return;
  }

  g_autoptr(GArray) spans = graft_unicode_find_all(self->runs, normal);
  for (guint i = 0; i < spans->len; i++) {
    GraftTextSpan span = g_array_index(spans, GraftTextSpan, i);
    encode_run(self, normal + span.begin, span.end - span.begin, ids);
  }
}

/* Such models add only special tokens like "</s>", which are sought before normalizing. */
GArray *
graft_unigram_encode(const GraftUnigram *self, const char *text)
{
  return graft_added_tokens_encode(self->added, &(GraftPlainText){g_strdup, encode_words, self},
                                   text);
}

gint32
graft_unigram_end_id(const GraftUnigram *self)
{
  return self->end;
}

gint32
graft_unigram_largest_id(const GraftUnigram *self)
{
  return self->largest;
}

GraftUnigram *
graft_unigram_load_for(GraftRepository *repository, const char *folder, int vocabulary,
                       GError **error)
{
  g_autoptr(GraftUnigram) tokenizer = graft_unigram_load(repository, folder, error);

  if (tokenizer != NULL && graft_unigram_largest_id(tokenizer) >= vocabulary)
    return graft_refuse_null(error, _("The tokenizer has more tokens than the text encoder. Check "
                                      "--tokenizer and --text-encoder."));
  return g_steal_pointer(&tokenizer);
}

GArray *
graft_unigram_encode_within(const GraftUnigram *tokenizer, const char *text, int most, int *wanted)
{
  GArray *ids = graft_unigram_encode(tokenizer, text);
  gint32 end = graft_unigram_end_id(tokenizer);

  *wanted = (int) ids->len + 1;
  return g_array_append_val(g_array_set_size(ids, MIN(*wanted, most) - 1), end);
}
