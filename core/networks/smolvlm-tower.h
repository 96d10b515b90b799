/* SmolVLM's vision tower: SigLIP's ViT (Zhai et al., 2023), and a connector that makes one token of
 * each square of patches. It encodes [1, side, side, 3] in −1…1 to [1, tokens, out width]. */
#pragma once

#include "networks/vit.h"

typedef struct {
  GraftVit parent;
  int merged; /* patches along the side of a token */
  int tokens, out_width;
} GraftSmolVlmTower;

extern const GraftNetworkClass graft_smolvlm_tower_class;
