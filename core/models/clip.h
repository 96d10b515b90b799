/* CLIP's text transformer (Radford et al., 2021). */
#pragma once

#include "nn/layers.h"

typedef struct {
  int vocabulary, positions, width, hidden_width, layers, heads;
  float epsilon;
  GraftActivation activation;
} GraftClip;

gboolean graft_clip_configure(GraftClip *clip, GraftConfig *config, GError **error);
void graft_clip_respell(GraftWeights *weights);

/* Ids [batch, tokens] → the last hidden state, normalised. */
GraftTensor *graft_clip_encode(const GraftClip *clip, GraftScope scope, GraftTensor *ids);
