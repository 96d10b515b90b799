/* Wan's causal video autoencoder, for one frame. All that lies before that frame is zeros, so each
 * 3D convolution is a 2D one with its last slice in time, and nothing is resampled in time. */
#pragma once

#include "models/vae.h"

typedef struct {
  int levels, widths[GRAFT_MAX_LEVELS];
  int base_width, blocks, latent_channels;
} GraftCausalVae;

gboolean graft_causal_vae_configure(GraftCausalVae *vae, GraftConfig *config,
                                    GraftLatentForm *latents, GError **error);
GraftTensor *graft_causal_vae_encode(const GraftCausalVae *vae, GraftScope scope,
                                     GraftTensor *pixels);
GraftTensor *graft_causal_vae_decode(const GraftCausalVae *vae, GraftScope scope,
                                     GraftTensor *latents);
