/* Wan's causal video autoencoder, which Qwen-Image uses for stills. Frames go through it one at a
 * time, and a 3D convolution is a sum of 2D ones over the present frame and the two before. So only
 * those are ever in memory, however long the clip. */
#pragma once

#include "networks/vae.h"

typedef struct {
  int levels, widths[GRAFT_MAX_LEVELS];
  int base_width, blocks, latent_channels;
  gboolean halves_time[GRAFT_MAX_LEVELS]; /* after each level of the encoder */
  int frame_step;                         /* frames in each frame of latents but the first */
} GraftCausalVae;

extern const GraftNetworkFile graft_causal_vae_file;
extern const char graft_causal_vae_constants[]; /* of the published ones */

gboolean graft_causal_vae_configure(GraftCausalVae *vae, GraftConfig *config,
                                    const char *class_name, GraftLatentSpec *latents,
                                    GError **error);

/* Both take and give one sample, with or without an axis of frames. */
GraftTensor *graft_causal_vae_encode(const GraftCausalVae *vae, GraftScope scope,
                                     GraftTensor *pixels);
GraftTensor *graft_causal_vae_decode(const GraftCausalVae *vae, GraftScope scope,
                                     GraftTensor *latents);
