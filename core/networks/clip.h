/* CLIP's text transformer (Radford et al., 2021). */
#pragma once

#include "models/single-file.h"
#include "networks/conditions.h"
#include "text/clip-tokenizer.h"

typedef struct {
  int vocabulary, positions, width, hidden_width, layers, heads;
  int projected_width;
  int tap; /* the layers that the denoiser's states have been through */
  float epsilon;
  GraftActivation activation;
  gboolean sees_all; /* as in the vision transformer, which has the same layers */
} GraftClip;

extern const GraftKeyMap graft_clip_native;
extern const GraftNetworkFile graft_clip_file;

/* A @skip of 1 takes the last layer's states, 2 those before, and so on. */
gboolean graft_clip_configure(GraftClip *clip, GraftConfig *config, int skip, GError **error);
void graft_clip_configure_layers(GraftClip *clip, GraftConfig *config);
void graft_clip_rename_keys(GraftWeights *weights);

/* Appends to @ids the first @pieces of @words, each between marks and padded to @positions. */
void graft_clip_lay_out(GArray *ids, const GArray *words, GraftClipSpecialIds marks, int pieces,
                        int positions);

/* Ids [pieces, tokens] → the tapped states. */
GraftTensor *graft_clip_encode(const GraftClip *clip, GraftScope scope, GraftTensor *ids);
GraftTensor *graft_clip_tap(const GraftClip *clip, GraftScope scope, GraftTensor *embedded);
GraftTensor *graft_clip_final_norm(const GraftClip *clip, GraftScope scope, GraftTensor *states);

/* Takes the tapped @states through the remaining layers, and projects for each text the one that
 * @ends [texts, all of a text's tokens] marks with a 1. */
GraftTensor *graft_clip_pool(const GraftClip *clip, GraftScope scope, GraftTensor *states,
                             GraftTensor *ends);
