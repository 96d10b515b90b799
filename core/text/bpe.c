#include "text/bpe.h"

typedef struct {
  gint64 pair; /* both ids, and the key in GraftBpe.by_pair */
  gint32 result;
} Merge;

struct GraftBpe {
  json_t *vocabulary;
  Merge *merges; /* best first, so a lower address is a better merge */
  GHashTable *by_pair;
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
graft_bpe_lookup(const GraftBpe *bpe, const char *token)
{
  const json_t *id = json_object_get(bpe->vocabulary, token);
  json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;

  return (gint32) CLAMP(value, -1, G_MAXINT32);
}

gint32
graft_bpe_highest_id(const GraftBpe *bpe)
{
  gint32 highest = -1;
  const char *token;
  json_t *id;

  json_object_foreach (bpe->vocabulary, token, id)
    highest = MAX(highest, graft_bpe_lookup(bpe, token));
  return highest;
}

/* Bytes that print stand for themselves, and the others for code points from 256 up. */
static void
find_byte_ids(GraftBpe *bpe, const char *word_end)
{
  gunichar spare = 256;

  for (gunichar byte = 0; byte < 256; byte++) {
    gboolean prints = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    char symbol[8] = {0};

    g_unichar_to_utf8(prints ? byte : spare++, symbol);

    g_autofree char *last = g_strconcat(symbol, word_end, NULL);
    bpe->byte_ids[0][byte] = graft_bpe_lookup(bpe, symbol);
    bpe->byte_ids[1][byte] = graft_bpe_lookup(bpe, last);
  }
}

static gboolean
read_merge(const GraftBpe *bpe, const json_t *entry, Merge *merge)
{
  const char *line = json_string_value(entry), *space = line != NULL ? strchr(line, ' ') : NULL;
  g_autofree char *left = space != NULL ? g_strndup(line, space - line)
                                        : g_strdup(json_string_value(json_array_get(entry, 0)));
  const char *right = space != NULL ? space + 1 : json_string_value(json_array_get(entry, 1));

  if (left == NULL || right == NULL)
    return FALSE;

  g_autofree char *joined = g_strconcat(left, right, NULL);
  gint32 left_id = graft_bpe_lookup(bpe, left), right_id = graft_bpe_lookup(bpe, right);
  *merge = (Merge){pair_of(left_id, right_id), graft_bpe_lookup(bpe, joined)};
  return left_id >= 0 && right_id >= 0 && merge->result >= 0;
}

GraftBpe *
graft_bpe_new(json_t *vocabulary, const json_t *merges, const char *word_end, const char *path,
              GError **error)
{
  GraftBpe *bpe = g_new0(GraftBpe, 1);

  bpe->vocabulary = json_incref(vocabulary);
  bpe->merges = g_new(Merge, json_array_size(merges));
  bpe->by_pair = g_hash_table_new(hash_pair, g_int64_equal);
  find_byte_ids(bpe, word_end);

  for (gsize i = 0; i < json_array_size(merges); i++) {
    if (!read_merge(bpe, json_array_get(merges, i), &bpe->merges[i])) {
      graft_bpe_free(bpe);
      return graft_refuse_null(
        error, _("Merge %zu in “%s” does not fit the vocabulary. Download the tokenizer again."),
        i + 1, path);
    }
    g_hash_table_add(bpe->by_pair, &bpe->merges[i]);
  }
  return bpe;
}

void
graft_bpe_free(GraftBpe *bpe)
{
  json_decref(bpe->vocabulary);
  g_hash_table_unref(bpe->by_pair);
  g_free(bpe->merges);
  g_free(bpe);
}

typedef struct {
  gint32 id;
  const Merge *merge; /* with the next symbol, or NULL */
} Symbol;

static void
find_merge(const GraftBpe *bpe, Symbol *symbols, gsize at, gsize count)
{
  symbols[at].merge = NULL;
  if (at + 1 < count)
    symbols[at].merge =
      g_hash_table_lookup(bpe->by_pair, &(gint64){pair_of(symbols[at].id, symbols[at + 1].id)});
}

void
graft_bpe_encode(const GraftBpe *bpe, const char *word, gsize length, gint32 unknown, GArray *ids)
{
  g_autofree Symbol *symbols = g_new0(Symbol, length);
  gsize count = length;

  for (gsize i = 0; i < count; i++) {
    gint32 id = bpe->byte_ids[i + 1 == count][(guint8) word[i]];
    symbols[i].id = id >= 0 ? id : unknown;
  }
  for (gsize i = 0; i < count; i++)
    find_merge(bpe, symbols, i, count);

  while (count > 1) {
    gsize best = count - 1; /* which has no merge */

    for (gsize i = 0; i + 1 < count; i++)
      if (symbols[i].merge != NULL &&
          (symbols[best].merge == NULL || symbols[i].merge < symbols[best].merge))
        best = i;
    if (symbols[best].merge == NULL)
      break;

    symbols[best].id = symbols[best].merge->result;
    count--;
    memmove(symbols + best + 1, symbols + best + 2, (count - best - 1) * sizeof *symbols);
    find_merge(bpe, symbols, best, count);
    if (best > 0)
      find_merge(bpe, symbols, best - 1, count);
  }
  for (gsize i = 0; i < count; i++)
    g_array_append_val(ids, symbols[i].id);
}
