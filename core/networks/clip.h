/* CLIP's text transformer (Radford et al., 2021). */
#pragma once

#include "networks/network.h"
#include "text/clip-tokenizer.h"

/* The vision transformer has the same layers. */
typedef struct {
  int width, hidden_width, depth, heads;
  int tap; /* the layers that the hidden states have been through */
  float epsilon;
  GraftActivation activation;
  gboolean causal;
  gboolean has_layer_scale; /* a gain for each channel of both residual branches */
} GraftClipLayers;

void graft_clip_layers_configure(GraftClipLayers *layers, GraftConfig *config);
GraftTensor *graft_clip_layers_forward(const GraftClipLayers *layers, GraftScope scope,
                                       GraftTensor *x);

typedef struct {
  GraftNetwork parent;
  GraftClipLayers layers;
  int vocabulary, positions, projected_width;
  GraftClipTokenizer *tokenizer;
} GraftClip;

extern const GraftNetworkClass graft_clip_class;

/* A @skip of 1 takes the last layer's hidden states, 2 those before, and so on. */
gboolean graft_clip_skip(GraftClip *clip, int skip, GError **error);

/* Appends the first @chunks of @text_ids to @ids, each with start, end and pad tokens. */
void graft_clip_add_chunks(const GraftClip *clip, GArray *ids, const GArray *text_ids, int chunks);

/* Ids [chunks, positions] → the tapped hidden states, without the final norm. */
GraftTensor *graft_clip_encode(GraftScope scope, GraftTensor *ids);

/* Takes the tapped states @x through the remaining layers, and normalises for each text the one
 * that
 * @ends [texts, all of a text's tokens] marks with a 1. */
GraftTensor *graft_clip_pool(GraftScope scope, GraftTensor *x, GraftTensor *ends);

/* Fills one text's @ends: the first end token of its @ids is the one that is pooled. */
void graft_clip_mark_end(const GraftClip *clip, const gint32 *ids, gint32 *ends, gint64 count);

/* What CLIP's image processor makes of a @level from 0 to 255. */
static inline float
graft_clip_normalise(float level, int channel)
{
  static const float means[] = {0.48145466F, 0.4578275F, 0.40821073F},
                     deviations[] = {0.26862954F, 0.26130258F, 0.27577711F};
  return (level / 255 - means[channel]) / deviations[channel];
}
