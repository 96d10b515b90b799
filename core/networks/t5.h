/* The encoder of umT5 (Chung et al., 2023): T5 with a bias for relative positions in every layer.
 * It cleans a text first, as Wan's training did. The rows after a text's own mean nothing. */
#pragma once

#include "networks/network.h"
#include "text/unigram.h"

typedef struct {
  GraftNetwork parent;
  int vocabulary, width, hidden_width, layers, heads, head_size;
  float epsilon;
  GraftUnigram *tokenizer;
} GraftT5;

extern const GraftNetworkClass graft_t5_class;
