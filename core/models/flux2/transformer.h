/* FLUX.2's transformer: double-stream blocks, then single-stream ones, all modulated by the same
 * few vectors. */
#pragma once

#include "models/model.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int time_channels;
  int heads, head_size, hidden_width;
  int double_blocks, single_blocks;
  gboolean embeds_guidance;
  float epsilon;
  GraftRotary rotary;
} GraftFlux2Transformer;

extern const GraftNetworkClass graft_flux2_transformer_class;
