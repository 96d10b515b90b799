/* Z-Image's transformer: the image and the caption are refined apart, then share one stream. */
#pragma once

#include "models/model.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int channels, text_width, width, heads;
  int refiners, blocks;
  float epsilon;
  GraftRotary rotary;
} GraftZTransformer;

extern const GraftNetworkClass graft_z_transformer_class;
extern const GraftNetworkFile graft_z_transformer_file;
extern const GraftKeyMap graft_z_native;
