/* The 2D variational autoencoder of latent diffusion (Rombach et al., 2022). */
#pragma once

#include "models/single-file.h"

#define GRAFT_MAX_LEVELS 6

typedef struct {
  int levels, widths[GRAFT_MAX_LEVELS];
  int blocks; /* at each level of the encoder; the decoder has one more */
  int groups, latent_channels;
  gboolean middle_attention, quant_conv, post_quant_conv;
  int decoder_widths[GRAFT_MAX_LEVELS];
  float scaling_factor, shift_factor;
} GraftVae;

extern const GraftNetworkFile graft_vae_file;

gboolean graft_vae_configure(GraftVae *vae, GraftConfig *config, const char *class_name,
                             GError **error);
void graft_vae_describe(const GraftVae *vae, GraftLatentSpec *latents);
void graft_vae_rename_keys(GraftWeights *weights);

/* Pixels → the posterior's mean and log-variance, side by side in the channels. */
GraftTensor *graft_vae_encode(const GraftVae *vae, GraftScope scope, GraftTensor *pixels);
GraftTensor *graft_vae_decode(const GraftVae *vae, GraftScope scope, GraftTensor *latents);
