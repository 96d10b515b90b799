/* FLUX.1's transformer: double-stream blocks, then single-stream ones, each with its own
 * modulation. Chroma has the same blocks, and makes their vectors in another way. */
#pragma once

#include "models/shared-encoders.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int heads, head_size, width;
  int double_blocks, single_blocks;
  int pooled_width;
  gboolean embeds_guidance;
  GraftRotary rotary;
} GraftFlux1Transformer;

/* Makes @count modulation vectors from @source. @scope is the layer that does so in FLUX.1, and
 * @first their place in Chroma's list: the single-stream blocks', the image's, the text's and then
 * the head's. */
typedef GraftTensor *GraftFlux1Vectors(GraftScope scope, GraftTensor *source, int first, int count);

/* @mask may be NULL. */
GraftTensor *graft_flux1_forward(GraftScope scope, const GraftDenoiserInputs *in,
                                 GraftFlux1Vectors *vectors, GraftTensor *source,
                                 GraftTensor *mask);

/* Both cover the blocks alone. */
void graft_flux1_configure_blocks(GraftFlux1Transformer *self, GraftConfig *config);
void graft_flux1_infer_blocks(GraftConfigInference inference);

extern const GraftKeyMap graft_flux1_key_map;
extern const GraftNetworkClass graft_flux1_transformer_class;

#define GRAFT_FLUX1_TARGETS                                                                \
  {                                                                                        \
    "\\.attn\\.to_(q|k|v|out)\\b", .linear = "transformer_blocks\\.",                      \
                                   .attention_mlp = "transformer_blocks\\.\\d+\\.(?!norm)" \
  }
