/* The 2D variational autoencoder of latent diffusion (Rombach et al., 2022). */
#pragma once

#include "networks/network.h"

#define GRAFT_MAX_LEVELS 6

typedef struct {
  GraftNetwork parent;
  GraftLatentSpec latents;
  int levels, widths[GRAFT_MAX_LEVELS];
  int blocks; /* at each level of the encoder; the decoder has one more */
  int groups;
  gboolean middle_attention, quant_conv, post_quant_conv;
  int decoder_widths[GRAFT_MAX_LEVELS];
} GraftVae;

extern const GraftNetworkClass graft_vae_class;
