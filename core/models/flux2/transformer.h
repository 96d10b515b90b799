/* FLUX.2's transformer: double-stream blocks, then single-stream ones, all adapted to the timestep
 * by the same few vectors. */
#pragma once

#include "networks/mmdit.h"

typedef struct {
  int channels, text_width, time_channels;
  int heads, head_size, hidden_width;
  int double_blocks, single_blocks;
  gboolean embeds_guidance;
  float epsilon;
  GraftRotary rotary;
} GraftFlux2Transformer;

extern const GraftKeyMap graft_flux2_native;

gboolean graft_flux2_configure(GraftFlux2Transformer *self, GraftConfig *config, GError **error);
GraftTensor *graft_flux2_predict(const GraftFlux2Transformer *self, GraftScope scope,
                                 const GraftDenoiserInputs *in);
