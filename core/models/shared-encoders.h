/* The VAEs and text encoders that later families have taken over from FLUX and Qwen-Image. */
#pragma once

#include "models/model.h"
#include "networks/causal-vae.h"
#include "networks/llm.h"
#include "networks/vae.h"

#define GRAFT_FLUX1_VAE                                                                   \
  {                                                                                       \
    &graft_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_BF16, .class_name = "AutoencoderKL" \
  }
#define GRAFT_FLUX1_VAE_CONSTANTS                                               \
  "{'scaling_factor': 0.3611, 'shift_factor': 0.1159, 'use_quant_conv': false," \
  " 'use_post_quant_conv': false}"

/* The latents of FLUX.2's VAE are patched first, and normalised after. The second of these reads
 * the statistics for that. */
void graft_flux2_configure_latents(GraftModel *model);
gboolean graft_flux2_calibrate(GraftModel *model, GError **error);

#define GRAFT_QWEN_IMAGE_VAE                                       \
  {                                                                \
    &graft_causal_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_BF16, \
      .class_name = "AutoencoderKLQwenImage"                       \
  }

#define GRAFT_QWEN_VISION_TOWER                                                        \
  {                                                                                    \
    &graft_vision_tower_class, "vision_tower", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16, \
      .folder = "text_encoder"                                                         \
  }

#define GRAFT_QWEN_IMAGE_SCHEDULER                                              \
  "{'use_dynamic_shifting': true, 'max_shift': 0.9, 'max_image_seq_len': 8192," \
  " 'shift_terminal': 0.02}"

/* For a family whose first two networks are a language model and that tower. */
GraftText graft_qwen_encode_with_images(const GraftModel *model, const GraftScope *scopes,
                                        const GraftBatchShape *shape);

extern const GraftPromptFormat graft_qwen_image_template; /* without taps */

/* That VAE's latents, for a transformer that takes them in 2×2 patches. */
void graft_qwen_image_configure_latents(GraftModel *model);
