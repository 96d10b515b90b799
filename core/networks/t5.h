/* The encoder of umT5 (Chung et al., 2023): T5 with a bias for relative positions in every layer.
 */
#pragma once

#include "models/single-file.h"
#include "text/unigram.h"

typedef struct {
  int vocabulary, width, hidden_width, layers, heads, head_size;
  float epsilon;
  GraftUnigram *tokenizer;
} GraftT5;

extern const GraftNetworkFile graft_t5_file;

gboolean graft_t5_configure(GraftT5 *self, GraftConfig *config, GraftTextSpec *spec,
                            GError **error);
void graft_t5_rename_keys(GraftWeights *weights);
gboolean graft_t5_load_tokenizer(GraftT5 *self, GraftRepository *repository, GError **error);
void graft_t5_clear(GraftT5 *self);

/* Tidies @text first, as Wan's training did. */
GraftTokens graft_t5_tokenize(const GraftT5 *self, const GraftTextSpec *spec, const char *text);

/* [1, @capacity, width], of which the rows after the text's own mean nothing. */
GraftTensor *graft_t5_encode(const GraftT5 *self, GraftScope scope, int capacity);
