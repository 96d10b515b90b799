/* What later families have taken over from Qwen-Image. */
#pragma once

#include "models/model.h"
#include "networks/causal-vae.h"
#include "networks/llm.h"

#define GRAFT_QWEN_IMAGE_VAE                                       \
  {                                                                \
    &graft_causal_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_BF16, \
      .class_name = "AutoencoderKLQwenImage"                       \
  }

extern const GraftPromptFormat graft_qwen_image_template; /* without taps */

/* That VAE's latents, for a transformer that takes them in 2×2 patches. */
void graft_qwen_image_configure_latents(GraftModel *model);
