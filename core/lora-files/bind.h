/* Matches the modules of a LoRA file to the layers of a model, whichever trainer named them. */
#pragma once

#include "lora-files/lora-file.h"
#include "models/model.h"

/* The adapters in @file with their values, scaled by @strength. @skipped, if not NULL, counts those
 * on layers of a text encoder that @model never runs. */
GraftLora *graft_lora_bind(const GraftLoraFile *file, const GraftModel *model, double strength,
                           guint *skipped, GError **error);

/* Reads the file at @path, and binds it. */
GraftLora *graft_lora_load(const char *path, const GraftModel *model, double strength,
                           GError **error);
