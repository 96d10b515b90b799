/* The encoder of T5 (Raffel et al., 2020), whose layers share one bias for relative positions, and
 * that of umT5 (Chung et al., 2023), which has one in each. */
#pragma once

#include "networks/network.h"
#include "text/unigram.h"

typedef struct {
  GraftNetwork parent;
  int vocabulary, width, hidden_width, layers, heads, head_size;
  float epsilon;
  GraftUnigram *tokenizer;

  /* A family may set these. */
  gboolean tidies;       /* each text, as text/tidy.h does */
  gboolean sees_padding; /* attention has no mask */
  int kept_padding;      /* the most rows of padding that the denoiser sees */
} GraftT5;

extern const GraftNetworkClass graft_t5_class, graft_umt5_class;
