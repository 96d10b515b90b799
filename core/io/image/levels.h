/* Images as the processors of transformers prepare them for an encoder: [height, width, 3] levels
 * from 0 to 255, scaled with the very rounding of Pillow. */
#pragma once

#include "io/image/image.h"

typedef enum {
  GRAFT_FILTER_BICUBIC,
  GRAFT_FILTER_LANCZOS,
  GRAFT_FILTER_ALIASED_BICUBIC, /* PyTorch's interpolate(), which does not round */
} GraftFilter;

/* From @pixels in −1…1. With 4 @channels, they are put on white. */
float *graft_levels_new(const float *pixels, GraftSize size, int channels, gboolean rounds);

float *graft_levels_resize(const float *levels, GraftSize size, GraftSize scaled,
                           GraftFilter filter);
