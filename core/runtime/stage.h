/* The stages that a diffusion pipeline gives its plans. */
#pragma once

#include "plan/arrangement.h"

enum {
  GRAFT_STAGE_DENOISER = GRAFT_MAIN_STAGE,
  GRAFT_STAGE_TEXT,
  GRAFT_STAGE_IMAGES,
  GRAFT_STAGE_MODULATION_CACHE, /* layers of the denoiser that are needed only now and then */
  GRAFT_STAGE_PREVIEW,          /* another denoiser, which only generates samples */
};
