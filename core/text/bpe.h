/* Byte-pair encoding over GPT-2's byte alphabet. */
#pragma once

#include "io/json.h"

typedef struct GraftBpe GraftBpe;

/* @vocabulary maps tokens to ids. @merges lists pairs, best first, each as "a b" or ["a", "b"].
 * @word_end (or "") marks a word's last byte. Errors name @path. */
GraftBpe *graft_bpe_new(json_t *vocabulary, const json_t *merges, const char *word_end,
                        const char *path, GError **error);
void graft_bpe_free(GraftBpe *bpe);

/* The id of @token, or −1. */
gint32 graft_bpe_lookup(const GraftBpe *bpe, const char *token);
gint32 graft_bpe_highest_id(const GraftBpe *bpe);

/* Appends the ids of one word to @ids. A byte that has no token gives @unknown. */
void graft_bpe_encode(const GraftBpe *bpe, const char *word, gsize length, gint32 unknown,
                      GArray *ids);
