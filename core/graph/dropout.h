/* Dropout's mask. The CPU and the GPU both compile this. */
#pragma once

#include "graph/vocabulary.h"

#include <stdint.h>

/* Element @index of the SplitMix64 sequence that starts at @key. */
GRAFT_ANYWHERE uint64_t
graft_splitmix(uint64_t key, uint64_t index)
{
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;

  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/* What an @element is multiplied by. @layer_key is the batch's key, mixed with the layer's
 * number. */
GRAFT_ANYWHERE float
graft_dropout_factor(uint64_t layer_key, int64_t element, float share)
{
  float uniform = (float) (int32_t) (graft_splitmix(layer_key, element) >> 40) * 0x1p-24F;
  return uniform < share ? 0 : 1 / (1 - share);
}
