/* Byte-pair encoding over GPT-2's byte alphabet. */
#pragma once

#include "text/vocabulary.h"

typedef struct GraftBpe GraftBpe;

/* Takes @vocabulary. @word_end (or "") marks a word's last byte. */
GraftBpe *graft_bpe_new(GraftVocabulary *vocabulary, const char *word_end, GError **error);
void graft_bpe_free(GraftBpe *bpe);

/* The id of the token that spells all of @word, or −1. */
gint32 graft_bpe_lookup_word(const GraftBpe *bpe, const char *word, gsize length);

/* The bytes that @ids spell, as valid UTF-8. Ids without a token spell nothing. */
char *graft_bpe_decode(GraftBpe *bpe, const GArray *ids);

/* Appends the ids of one word to @ids. A byte that has no token gives @unknown, or nothing if that
 * is −1. */
void graft_bpe_encode(const GraftBpe *bpe, const char *word, gsize length, gint32 unknown,
                      GArray *ids);
