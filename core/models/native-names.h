/* What a model's layers are called by its makers and by ComfyUI. */
#pragma once

#include "io/weights/key-map.h"
#include "models/family.h"

/* For the layer at @path within @part, without ".weight". Every CLIP gets the names that ComfyUI
 * and LoRA files have for it, "text_model.encoder.…", even where a checkpoint has OpenCLIP's. */
GraftNativeName graft_native_name(const GraftModel *model, GraftNetworkRole part, const char *path);
