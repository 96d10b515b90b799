/* The text-conditioned UNet of latent diffusion (Rombach et al., 2022). */
#pragma once

#include "models/residual.h"
#include "models/vae.h"

typedef struct {
  int width;
  int blocks;       /* on the way down; the way up has one more */
  int heads, depth; /* of each transformer */
  gboolean attends_down, attends_up;
} GraftUnetLevel;

typedef struct {
  int levels;
  GraftUnetLevel level[GRAFT_MAX_LEVELS];
  int channels, text_width, sample_size;
  GraftGroupNorm norm;
  gboolean linear_projections; /* or else 1×1 convolutions: the same, but for a LoRA's shapes */
} GraftUnet;

gboolean graft_unet_configure(GraftUnet *unet, GraftConfig *config, GError **error);

GraftTensor *graft_unet_predict(const GraftUnet *unet, GraftScope scope, GraftTensor *latents,
                                GraftTensor *timesteps, GraftTensor *text);
