/* SentencePiece's unigram tokenizer (Kudo, 2018), from tokenizer.json. Once loaded, one can be used
 * from several threads at once. */
#pragma once

#include "io/hub/repository.h"

typedef struct GraftUnigram GraftUnigram;

GraftUnigram *graft_unigram_load(GraftRepository *repository, const char *folder, GError **error);
void graft_unigram_free(GraftUnigram *tokenizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftUnigram, graft_unigram_free)

/* The gint32 ids of @text, in which added tokens are recognised. No end token is added. */
GArray *graft_unigram_encode(const GraftUnigram *tokenizer, const char *text);

gint32 graft_unigram_end_id(const GraftUnigram *tokenizer);
gint32 graft_unigram_largest_id(const GraftUnigram *tokenizer);
