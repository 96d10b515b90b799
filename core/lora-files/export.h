/* Makes a LoRA file of a model's adapters, in the layout of kohya, diffusers or the model's makers.
 */
#pragma once

#include "lora-files/lora-file.h"
#include "models/model.h"

typedef struct {
  gboolean kohya; /* rather than diffusers' layout */
  gboolean
    native_names;    /* for all layers, since diffusers takes a file's names to be of one kind */
  gboolean is_plain; /* it is neither a DoRA nor a LoKr */
  int rank;          /* layers with this rank and the scale alpha / rank get exactly this alpha */
  double alpha;
} GraftLoraFormat;

/* @values are those of @lora, and their gains become norms. @frozen has its own, and may be NULL.
 */
GraftLoraFile *graft_lora_export(const GraftModel *model, const GraftLora *lora, float *values,
                                 const GraftLora *frozen, GraftLoraFormat format);

/* A layer of @lora that ComfyUI would not find under diffusers' name, or NULL. @lora may be NULL.
 */
const GraftLayer *graft_lora_find_native_only(const GraftModel *model, const GraftLora *lora);

/* Whether no layout has a key for @adapter, so that it gets ComfyUI's in all of them. */
gboolean graft_adapter_needs_comfy_name(const GraftModel *model, const GraftAdapter *adapter);
