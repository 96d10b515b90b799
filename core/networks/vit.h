/* CLIP's vision transformer (Radford et al., 2021), up to its last layer but one. */
#pragma once

#include "networks/clip.h"

typedef struct {
  GraftClip layers;
  int side, patch;
} GraftVit;

extern const GraftNetworkFile graft_vit_file;

gboolean graft_vit_configure(GraftVit *self, GraftConfig *config, GraftFirstFrameSpec *spec,
                             GError **error);
void graft_vit_rename_keys(GraftWeights *weights);

/* Stretches @pixels to a square by a cubic filter, and normalises them. If it @smooths, it works in
 * 8 bits and averages as it shrinks, like Pillow. Otherwise it interpolates, like PyTorch. */
void graft_vit_view(const GraftVit *self, const float *pixels, GraftSize size, gboolean smooths,
                    float *view);

/* [1, side, side, 3] → [1, 1 + patches, width] */
GraftTensor *graft_vit_encode(const GraftVit *self, GraftScope scope, GraftTensor *view);
