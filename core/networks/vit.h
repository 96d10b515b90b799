/* CLIP's vision transformer (Radford et al., 2021), up to its last layer but one. */
#pragma once

#include "networks/clip.h"

typedef struct {
  GraftClip layers;
  int side, patch;
} GraftVision;

extern const GraftNetworkFile graft_vision_file;

gboolean graft_vision_configure(GraftVision *self, GraftConfig *config, GraftOpeningForm *form,
                                GError **error);
void graft_vision_respell(GraftWeights *weights);

/* Stretches @pixels to a square by a cubic filter, and normalises them. If it @smooths, it works in
 * 8 bits and averages as it shrinks, like Pillow. Otherwise it interpolates, like PyTorch. */
void graft_vision_view(const GraftVision *self, const float *pixels, GraftSize size,
                       gboolean smooths, float *view);

/* [1, side, side, 3] → [1, 1 + patches, width] */
GraftTensor *graft_vision_encode(const GraftVision *self, GraftScope scope, GraftTensor *view);
