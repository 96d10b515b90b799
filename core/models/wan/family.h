/* What the descriptors of Wan 2.1 and 2.2 share. */
#pragma once

#include "models/wan/transformer.h"
#include "networks/causal-vae.h"
#include "networks/t5.h"

#define GRAFT_WAN_ENCODERS                                                              \
  {&graft_umt5_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER,                       \
   .comfy_prefix = "text_encoders.transformer"},                                        \
  {                                                                                     \
    &graft_causal_vae_class, "vae", GRAFT_NETWORK_VAE, .class_name = "AutoencoderKLWan" \
  }

#define GRAFT_WAN_DENOISER(name)                                                            \
  {                                                                                         \
    &graft_wan_transformer_class, name, GRAFT_NETWORK_DENOISER, .kohya_prefix = "lora_unet" \
  }

#define GRAFT_WAN_FIRST_FRAME_INPUT                                \
  {                                                                \
    "opening_latents", GRAFT_NETWORK_VAE, GRAFT_SOURCE_FIRST_FRAME \
  }

#define GRAFT_WAN_MEMBERS(architecture)                                                      \
  .targets = {"\\.attn[12]\\.to_(q|k|v|out)\\b", .linear = "\\.blocks\\."},                  \
  .outline = {"^wan",                                                                        \
              .layers =                                                                      \
                "blocks.#.{attn{1 2}.{to_q to_k to_v to_out.0} attn2.add_{k v}_proj "        \
                "ffn.net.{0.proj 2}} condition_embedder.{{time text}_embedder.linear_{1 2} " \
                "time_proj image_embedder.ff.net.{0.proj 2}} proj_out"},                     \
  .lora = {architecture, "wan", .kohya_is_native = TRUE, .all_are_native = TRUE,             \
           .lists_tags = TRUE},                                                              \
  .calibrate = graft_wan_calibrate

gboolean graft_wan_calibrate(GraftModel *model, GError **error);
