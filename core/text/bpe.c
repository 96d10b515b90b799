#include "text/bpe.h"

#include "base/array.h"

typedef struct {
  gint64 pair; /* both ids, and the key in GraftBpe.by_pair */
  gint32 result;
} Merge;

struct GraftBpe {
  GraftVocabulary *vocabulary;
  Merge *merges; /* best first, so a lower address is a better merge */
  GHashTable *by_pair;
  GHashTable *tokens;      /* by id; or NULL */
  char alphabet[256][3];   /* how tokens spell each byte */
  gint32 byte_ids[2][256]; /* within a word, and at its end */
};

static gint64
pair_of(gint32 left, gint32 right)
{
  return (gint64) left * (G_GINT64_CONSTANT(1) << 32) + right;
}

static guint
hash_pair(const void *key)
{
  guint64 pair = *(const gint64 *) key;
  return (guint) ((pair * G_GUINT64_CONSTANT(0x9e3779b97f4a7c15)) >> 32);
}

gint32
graft_bpe_lookup_word(const GraftBpe *bpe, const char *word, gsize length)
{
  g_autoptr(GString) token = g_string_sized_new(2 * length);

  for (gsize i = 0; i < length; i++)
    g_string_append(token, bpe->alphabet[(guint8) word[i]]);
  return graft_vocabulary_id(bpe->vocabulary, token->str);
}

/* Bytes that print stand for themselves, and the others for code points from 256 up. */
static void
find_byte_ids(GraftBpe *bpe, const char *word_end)
{
  gunichar spare = 256;

  for (gunichar byte = 0; byte < 256; byte++) {
    gboolean prints = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);

    g_unichar_to_utf8(prints ? byte : spare++, bpe->alphabet[byte]);

    g_autofree char *last = g_strconcat(bpe->alphabet[byte], word_end, NULL);
    bpe->byte_ids[0][byte] = graft_vocabulary_id(bpe->vocabulary, bpe->alphabet[byte]);
    bpe->byte_ids[1][byte] = graft_vocabulary_id(bpe->vocabulary, last);
  }
}

static gboolean
index_merges(GraftBpe *bpe, GError **error)
{
  g_autoptr(GString) joined = g_string_new(NULL);
  const char *left = bpe->vocabulary->merges->str;

  for (gsize i = 0; i < bpe->vocabulary->n_merges; i++) {
    const char *right = left + strlen(left) + 1;
    gint32 left_id = graft_vocabulary_id(bpe->vocabulary, left),
           right_id = graft_vocabulary_id(bpe->vocabulary, right);

    g_string_append(g_string_assign(joined, left), right);
    bpe->merges[i] =
      (Merge){pair_of(left_id, right_id), graft_vocabulary_id(bpe->vocabulary, joined->str)};
    if (left_id < 0 || right_id < 0 || bpe->merges[i].result < 0)
      return graft_refuse(
        error, _("Merge %zu in “%s” does not fit the vocabulary. Download the tokenizer again."),
        i + 1, bpe->vocabulary->merges_path);
    g_hash_table_add(bpe->by_pair, &bpe->merges[i]);
    left = right + strlen(right) + 1;
  }
  return TRUE;
}

GraftBpe *
graft_bpe_new(GraftVocabulary *vocabulary, const char *word_end, GError **error)
{
  GraftBpe *bpe = g_new0(GraftBpe, 1);

  bpe->vocabulary = vocabulary;
  bpe->merges = g_new(Merge, vocabulary->n_merges);
  bpe->by_pair = g_hash_table_new(hash_pair, g_int64_equal);
  find_byte_ids(bpe, word_end);
  if (!index_merges(bpe, error))
    g_clear_pointer(&bpe, graft_bpe_free);
  return bpe;
}

void
graft_bpe_free(GraftBpe *bpe)
{
  graft_vocabulary_free(bpe->vocabulary);
  g_hash_table_unref(bpe->by_pair);
  g_clear_pointer(&bpe->tokens, g_hash_table_unref);
  g_free(bpe->merges);
  g_free(bpe);
}

static void
append_bytes(const GraftBpe *bpe, const char *token, GString *text)
{
  for (; token != NULL && *token != '\0'; token = g_utf8_next_char(token))
    for (int byte = 1; byte < 256; byte++)
      if (g_str_has_prefix(token, bpe->alphabet[byte]))
        g_string_append_c(text, (char) byte);
}

/* Most tokenizers never decode, so this is made when it is first needed. */
static GHashTable *
tokens_by_id(GraftBpe *bpe)
{
  GHashTableIter iter;
  gpointer token, id;

  if (g_once_init_enter(&bpe->tokens)) {
    GHashTable *tokens = g_hash_table_new(NULL, NULL);

    g_hash_table_iter_init(&iter, bpe->vocabulary->ids);
    while (g_hash_table_iter_next(&iter, &token, &id))
      g_hash_table_insert(tokens, id, token);
    g_once_init_leave(&bpe->tokens, tokens);
  }
  return bpe->tokens;
}

char *
graft_bpe_decode(GraftBpe *bpe, const GArray *ids)
{
  g_autoptr(GString) text = g_string_new(NULL);

  GRAFT_FOR_ELEMENTS (const gint32, id, ids)
    append_bytes(bpe, g_hash_table_lookup(tokens_by_id(bpe), GINT_TO_POINTER(*id)), text);
  return g_utf8_make_valid(text->str, -1);
}

/* A word is a list of symbols, which keep their places as their neighbours merge into them. */
typedef struct Symbol {
  gint32 id;
  const Merge *merge; /* with the next symbol, or NULL */
  struct Symbol *previous, *next;
} Symbol;

/* A tournament finds the best merge in logarithmic time. Node i holds the winner of nodes 2i and
 * 2i + 1, and the leaves start at n_symbols. */
typedef struct {
  Symbol *symbols;
  Symbol **winners;
  gsize n_symbols;
} Word;

static void
update_winner(Word *word, gsize node)
{
  Symbol *a = word->winners[2 * node], *b = word->winners[2 * node + 1];

  if (a->merge == b->merge)
    word->winners[node] = MIN(a, b);
  else
    word->winners[node] = b->merge == NULL || (a->merge != NULL && a->merge < b->merge) ? a : b;
}

static const Merge *
find_merge(const GraftBpe *bpe, const Symbol *symbol)
{
  if (symbol->next == NULL)
    return NULL;
  return g_hash_table_lookup(bpe->by_pair, &(gint64){pair_of(symbol->id, symbol->next->id)});
}

static void
update(const GraftBpe *bpe, Word *word, Symbol *symbol)
{
  symbol->merge = find_merge(bpe, symbol);
  for (gsize node = (word->n_symbols + (symbol - word->symbols)) / 2; node > 0; node /= 2)
    update_winner(word, node);
}

static void
merge_all(const GraftBpe *bpe, Symbol *symbols, gsize count)
{
  g_autofree Symbol **winners = g_new0(Symbol *, 2 * count);
  Word word = {symbols, winners, count};

  for (gsize i = 0; i < count; i++) {
    symbols[i].previous = i > 0 ? &symbols[i - 1] : NULL;
    symbols[i].next = i + 1 < count ? &symbols[i + 1] : NULL;
    symbols[i].merge = find_merge(bpe, &symbols[i]);
    winners[count + i] = &symbols[i];
  }
  for (gsize node = count - 1; node > 0; node--)
    update_winner(&word, node);

  while (winners[1]->merge != NULL) {
    Symbol *best = winners[1], *absorbed = best->next;

    best->id = best->merge->result;
    best->next = g_steal_pointer(&absorbed->next);
    if (best->next != NULL)
      best->next->previous = best;
    update(bpe, &word, absorbed);
    update(bpe, &word, best);
    if (best->previous != NULL)
      update(bpe, &word, best->previous);
  }
}

void
graft_bpe_encode(const GraftBpe *bpe, const char *word, gsize length, gint32 unknown, GArray *ids)
{
  g_autofree Symbol *symbols = g_new0(Symbol, length);
  gsize count = 0;

  for (gsize i = 0; i < length; i++) {
    gint32 id = bpe->byte_ids[i + 1 == length][(guint8) word[i]];

    if (id >= 0 || unknown >= 0)
      symbols[count++].id = id >= 0 ? id : unknown;
  }
  if (count == 0)
    return;
  merge_all(bpe, symbols, count);
  for (const Symbol *symbol = symbols; symbol != NULL; symbol = symbol->next)
    g_array_append_vals(ids, &symbol->id, 1);
}
