/* What the families that are built on Wan share with it. */
#pragma once

#include "models/wan/transformer.h"
#include "networks/causal-vae.h"
#include "networks/t5.h"
#include "networks/vit.h"

/* Image-to-video sees a clip's first frame twice: through the VAE, and through the image encoder.
 */
#define GRAFT_WAN_I2V_INPUTS                                                \
  {                                                                         \
    GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT,                                  \
      {"opening_latents", GRAFT_NETWORK_VAE, GRAFT_SOURCE_FIRST_FRAME},     \
    {                                                                       \
      "opening_rows", GRAFT_NETWORK_IMAGE_ENCODER, GRAFT_SOURCE_FIRST_FRAME \
    }                                                                       \
  }

/* Fills in what the networks take and give, and checks that they fit one another. */
gboolean graft_wan_configure_model(GraftModel *model, GError **error);
