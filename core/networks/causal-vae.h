/* Wan's causal video autoencoder, which Qwen-Image uses for stills. Frames go through it one at a
 * time, and a 3D convolution is a sum of 2D ones over the present frame and the two before. So only
 * those are ever in memory, however long the clip. It takes and gives one sample, with or
 * without an axis of frames. */
#pragma once

#include "networks/vae.h"

typedef struct {
  GraftNetwork parent;
  GraftLatentSpec latents;
  int levels, widths[GRAFT_MAX_LEVELS];
  int base_width, blocks;
  int decoder_base_width;
  gboolean is_residual;                   /* each level has a shortcut without weights */
  gboolean has_patches;                   /* it takes and gives 2×2 pixels as one */
  gboolean halves_time[GRAFT_MAX_LEVELS]; /* after each level of the encoder */
  int frame_step;                         /* frames in each frame of latents but the first */
} GraftCausalVae;

extern const GraftNetworkClass graft_causal_vae_class;
extern const GraftNetworkFile graft_causal_vae_file;
extern const char graft_causal_vae_constants[]; /* of the published ones */
