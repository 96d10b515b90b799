/* Z-Image's transformer: the image and the caption are refined apart, then share one stream. */
#pragma once

#include "networks/mmdit.h"

typedef struct {
  int channels, text_width, width, heads;
  int refiners, blocks;
  float epsilon;
  GraftRotary rotary;
} GraftZTransformer;

extern const GraftKeyMap graft_z_native;

gboolean graft_z_configure(GraftZTransformer *self, GraftConfig *config, GError **error);
GraftTensor *graft_z_predict(const GraftZTransformer *self, GraftScope scope,
                             const GraftDenoiserInputs *in);
