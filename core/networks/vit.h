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
