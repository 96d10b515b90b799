/* A classifier in timm's layout, as the WD taggers are: a ViT without a class token, whose patches
 * are averaged. It encodes [1, side, side, 3] in −1…1 to the logits [1, 1, classes]. */
#pragma once

#include "networks/vit.h"

typedef struct {
  GraftVit parent;
  int classes;
  gboolean normalises_mean; /* rather than each patch */
} GraftTimmVit;

extern const GraftNetworkClass graft_timm_vit_class;
