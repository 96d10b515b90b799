/* The encoder of umT5 (Chung et al., 2023): T5 with a bias for relative positions in every layer.
 */
#pragma once

#include "models/single-file.h"
#include "text/unigram.h"

typedef struct {
  int vocabulary, width, hidden_width, layers, heads, head_size;
  float epsilon;
  GraftUnigram *tokenizer;
} GraftUmt5;

extern const GraftNetworkFile graft_umt5_file;

gboolean graft_umt5_configure(GraftUmt5 *self, GraftConfig *config, GraftTextForm *form,
                              GError **error);
void graft_umt5_respell(GraftWeights *weights);
gboolean graft_umt5_load_tokenizer(GraftUmt5 *self, GraftRepository *repository, GError **error);
void graft_umt5_clear(GraftUmt5 *self);

/* Tidies @text first, as Wan's training did. */
GraftTokens graft_umt5_tokenize(const GraftUmt5 *self, const GraftTextForm *form, const char *text);

/* [1, @capacity, width], of which the rows after the text's own mean nothing. */
GraftTensor *graft_umt5_encode(const GraftUmt5 *self, GraftScope scope, int capacity);
