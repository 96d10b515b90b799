/* The text-conditioned UNet of latent diffusion (Rombach et al., 2022). */
#pragma once

#include "networks/resnet-block.h"
#include "networks/vae.h"

typedef struct {
  int width;
  int blocks;       /* on the way down; the way up has one more */
  int heads, depth; /* of each transformer */
  gboolean attends_down, attends_up;
} GraftUnetLevel;

typedef struct {
  GraftNetwork parent;
  int levels;
  GraftUnetLevel level[GRAFT_MAX_LEVELS];
  int sample_size;
  GraftGroupNorm norm;
  gboolean linear_projections; /* or else 1×1 convolutions: the same, but for a LoRA's shapes */
  /* Of a vector that is added to the time, and of the sinusoids for each size in it; or 0. */
  int added_width, size_channels;
  int unmasked_rows; /* a batch of texts that are no longer than this has no padding to mask */
} GraftUnet;

#define GRAFT_UNET_TARGETS                                               \
  {                                                                      \
    .attention = "\\.attn[12]\\.", .linear = "\\.transformer_blocks\\.", \
    .all = "^unet\\.(down_blocks|mid_block|up_blocks)\\."                \
  }

extern const GraftNetworkClass graft_unet_class;

/* The side of the images that it was trained on. */
int graft_unet_resolution(const GraftUnet *unet, const GraftLatentSpec *latents);

/* SDXL's time_ids: the original size, the crop's corner and the target size. Each number counts as
 * a sample of its own. */
#define GRAFT_N_TIME_IDS 6
GraftFill graft_fill_time_ids;

/* unet-file.c */
extern const GraftKeyMap graft_unet_key_map;
extern const GraftNetworkFile graft_unet_file;

void graft_unet_assume_head_size(GraftConfigInference unet, int size);

/* A checkpoint may say what it predicts, and that its noise ends at zero signal. */
gboolean graft_unet_file_predicts_velocity(const GraftSafetensors *file, gboolean otherwise);
const char *graft_unet_file_scheduler(const GraftSafetensors *file, gboolean velocity);

/* For models/outline.h: a UNet with these @levels, @transformers and blocks in each of those. */
#define GRAFT_UNET_LAYERS(levels, transformers, blocks)                                     \
  "{" transformers " mid_block.attentions.0}.{proj_{in out} transformer_blocks." blocks     \
  ".{attn{1 2}.{to_q to_k to_v to_out.0} ff.net.{0.proj 2}}} "                              \
  "{{down_blocks." levels " mid_block}.resnets.{0 1} up_blocks." levels ".resnets.{0 1 2}}" \
  ".{conv1 conv2 conv_shortcut time_emb_proj} down_blocks." levels ".downsamplers.0.conv "  \
  "up_blocks." levels ".upsamplers.0.conv conv_{in out} time_embedding.linear_{1 2}"
