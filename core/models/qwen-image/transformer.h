#pragma once

#include "models/shared-encoders.h"

/* An empty tensor by which ComfyUI knows the files of Qwen-Image-Edit 2511. */
#define GRAFT_QWEN_2511_MARKER "__index_timestep_zero__"

extern const GraftNetworkClass graft_qwen_transformer_class;
