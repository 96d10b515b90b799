/* The tokens and merges of a BPE tokenizer, or the pieces and scores of a unigram one, and the
 * small files that come with them. */
#pragma once

#include "io/json.h"

typedef struct {
  GStringChunk *tokens;
  GHashTable *ids; /* by token */
  gint32 highest_id;
  GArray *scores;  /* double, by id */
  GString *merges; /* best first: the left token and the right, each ending in a NUL */
  gsize n_merges;
  char *merges_path;
  json_t *settings; /* the rest of tokenizer.json, or NULL */
} GraftVocabulary;

/* @path is a tokenizer.json, or a vocab.json that has merges.txt beside it. */
GraftVocabulary *graft_vocabulary_read(const char *path, GError **error);
void graft_vocabulary_free(GraftVocabulary *vocabulary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftVocabulary, graft_vocabulary_free)

gint32 graft_vocabulary_id(const GraftVocabulary *vocabulary, const char *token); /* or −1 */

/* Refuses the tokenizer because its setting @name has @value. */
gboolean graft_vocabulary_refuse(const GraftVocabulary *vocabulary, const char *name,
                                 const json_t *value, GError **error);

/* tokenizer_config.json as transformers sees it, which may be empty. The older files are merged
 * in: special_tokens_map.json, and added_tokens.json under the key "added_tokens". */
json_t *graft_vocabulary_read_config(const char *folder, GError **error);
