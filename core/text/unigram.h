/* SentencePiece's unigram tokenizer (Kudo, 2018), from tokenizer.json. Once loaded, one can be used
 * from several threads at once. */
#pragma once

#include "io/hub/repository.h"

typedef struct GraftUnigram GraftUnigram;

GraftUnigram *graft_unigram_load(GraftRepository *repository, const char *folder, GError **error);
/* The same, but it must have no more tokens than an encoder's @vocabulary. */
GraftUnigram *graft_unigram_load_for(GraftRepository *repository, const char *folder,
                                     int vocabulary, GError **error);
void graft_unigram_free(GraftUnigram *tokenizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftUnigram, graft_unigram_free)

/* The gint32 ids of @text, in which added tokens are recognised. No end token is added. */
GArray *graft_unigram_encode(const GraftUnigram *tokenizer, const char *text);

/* The same with the end token, cut before that to @most ids. @wanted gets their number uncut. */
GArray *graft_unigram_encode_within(const GraftUnigram *tokenizer, const char *text, int most,
                                    int *wanted);

gint32 graft_unigram_end_id(const GraftUnigram *tokenizer);
gint32 graft_unigram_largest_id(const GraftUnigram *tokenizer);
