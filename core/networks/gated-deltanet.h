/* Gated DeltaNet, which takes the place of attention in most of Qwen3.5's layers. Forward only. */
#pragma once

#include "networks/infer-config.h"
#include "nn/layers.h"

typedef struct {
  int key_heads, key_size, value_heads, value_size;
  int taps; /* of the causal convolution */

  /* In transformers, the value heads of one key head are neighbours. In llama.cpp's files they are
   * tiled: value head i has key head i modulo their number. */
  gboolean is_tiled;
} GraftDeltaNet;

void graft_deltanet_configure(GraftDeltaNet *net, GraftConfig *config);
void graft_deltanet_infer_config(GraftConfigInference m, const char *layer);

/* The channels that the convolution runs over: q, k and v. */
static inline gint64
graft_deltanet_channels(const GraftDeltaNet *net)
{
  return 2L * net->key_heads * net->key_size + (gint64) net->value_heads * net->value_size;
}

/* Without "out_proj". @x is [1, tokens, width], and @zeros [1, taps − 1, those channels]. */
GraftTensor *graft_deltanet(const GraftDeltaNet *net, GraftScope scope, GraftTensor *x,
                            GraftTensor *zeros, float epsilon);
