/* Tokens that are recognised wherever they stand, even inside a word. */
#pragma once

#include "io/json.h"

typedef struct {
  char *text;
  gint32 id;
  gboolean normalized; /* sought after normalizing, not before */
  gboolean listed;     /* with its id, in the tokenizer's files */
} GraftAddedToken;

/* An array of GraftAddedToken that owns their texts. */
GArray *graft_added_tokens_new(void);

/* The text of an entry in a tokenizer's files: a string, or an object with "content". NULL if it
 * has none. */
const char *graft_added_token_text(const json_t *entry);

typedef struct {
  char *(*normalize)(const char *text);
  void (*encode_words)(const void *tokenizer, const char *text, GArray *ids);
  const void *tokenizer;
} GraftPlainText;

/* The gint32 ids of @text. It is cut at added tokens as it was written, and what lies between is
 * normalized and cut again. The rest goes to @plain, as valid UTF-8. */
GArray *graft_added_tokens_encode(const GArray *added, const GraftPlainText *plain,
                                  const char *text);
