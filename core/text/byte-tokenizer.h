/* The byte-level tokenizers of decoder language models, from tokenizer.json, or from vocab.json
 * with merges.txt. Once loaded, one can be used from several threads at once. */
#pragma once

#include "io/hub/repository.h"

typedef struct GraftByteTokenizer GraftByteTokenizer;

/* A class of transformers that goes its own way, whatever tokenizer.json says. Files that name no
 * class and have no tokenizer.json are taken to be of it. */
typedef struct {
  const char *name;
  const char *end;   /* its token for the end, for padding and for the unknown */
  const char *words; /* the pattern that splits text */
} GraftTokenizerClass;

GraftByteTokenizer *graft_byte_tokenizer_load(GraftRepository *repository, const char *folder,
                                              const GraftTokenizerClass *class, GError **error);
void graft_byte_tokenizer_free(GraftByteTokenizer *tokenizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftByteTokenizer, graft_byte_tokenizer_free)

/* The gint32 ids of @text, in which added tokens are recognised. No start or end token is added. */
GArray *graft_byte_tokenizer_encode(const GraftByteTokenizer *tokenizer, const char *text);

/* The same for a person's text, in which added tokens are mere words. */
GArray *graft_byte_tokenizer_encode_plain(const GraftByteTokenizer *tokenizer, const char *text);

/* The text of @ids, none of which is an added token. */
char *graft_byte_tokenizer_decode(const GraftByteTokenizer *tokenizer, const GArray *ids);
gboolean graft_byte_tokenizer_is_added(const GraftByteTokenizer *tokenizer, gint32 id);

gint32 graft_byte_tokenizer_pad_id(const GraftByteTokenizer *tokenizer);
gint32 graft_byte_tokenizer_largest_id(const GraftByteTokenizer *tokenizer);
