/* DINOv2 (Oquab et al., 2023): a ViT with a class token and LayerScale, for squares of any side.
 * Its struct is a GraftVit. */
#pragma once

#include "networks/vit.h"

extern const GraftNetworkClass graft_dinov2_class;

/* [1 + patches, width]: the position embeddings, resized for images of @side pixels. */
float *graft_dinov2_positions(const GraftVit *vit, int side, GError **error);

/* [1, side, side, 3] → [1, 1 + patches, width], after the final norm. The graph borrows @positions,
 * which may be NULL if it is never run. */
GraftTensor *graft_dinov2_forward(GraftScope scope, GraftTensor *pixels, const float *positions);
