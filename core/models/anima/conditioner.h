/* Anima's text conditioner. It embeds a text's T5 tokens, and has them attend to the hidden states
 * of a language model. Its makers keep it in the transformer's file, as "llm_adapter". */
#pragma once

#include "networks/network.h"
#include "text/unigram.h"

typedef struct {
  GraftNetwork parent;
  int vocabulary, source_width, width, hidden_width, heads, blocks;
  GraftUnigram *tokenizer;
} GraftAnimaConditioner;

extern const GraftNetworkClass graft_anima_conditioner_class;

/* Adds the T5 ids of @text to the language model's @tokens. Afterwards the first half of the ids is
 * the language model's, and the second T5's, with −1 for padding. */
void graft_anima_add_tokens(const GraftAnimaConditioner *self, const GraftTextSpec *spec,
                            const char *text, GraftTokens *tokens);

/* [1, rows, source width] → [1, rows, width], with zeros after the T5 tokens. */
GraftTensor *graft_anima_condition(GraftScope scope, GraftTensor *source);
