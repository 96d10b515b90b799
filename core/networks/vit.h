/* CLIP's vision transformer (Radford et al., 2021), up to its last layer but one. It encodes
 * [1, side, side, 3] to [1, 1 + patches, width]. */
#pragma once

#include "networks/clip.h"

typedef struct {
  GraftNetwork parent;
  GraftClipLayers layers;
  GraftImageEmbeddingSpec embedding;
  int patch;
  /* Preprocessing resizes with a bicubic filter. With this it works in 8 bits and averages as it
   * shrinks, like Pillow. Otherwise it interpolates, like PyTorch. */
  gboolean antialias;
} GraftVit;

extern const GraftNetworkClass graft_vit_class;

/* For the other ViTs, whose structs start with a GraftVit. This one sets the sizes, and takes all
 * layers and no class token. */
void graft_vit_configure(GraftVit *vit, GraftConfig *config);

/* [1, side, side, 3] → [1, patches, width], by way of a patch embedding with a bias. The first
 * stops there, and takes any side. */
GraftTensor *graft_vit_embed(GraftScope scope, GraftTensor *pixels);
GraftTensor *graft_vit_forward(GraftScope scope, GraftTensor *pixels);

/* Adds a frozen @table [tokens, width] to @x. */
GraftTensor *graft_vit_add_positions(GraftScope scope, GraftTensor *x, GraftTensor *table);
