/* What LoRA files call a model's layers. */
#pragma once

#include "base/array.h"
#include "models/experts.h"

/* The rows of a file's layer that belong to one of the model's: all, or a share of a fused one. */
typedef struct {
  const GraftLayer *layer;
  int share, shares, span; /* as in GraftNativeName */
  gboolean swapped;        /* the file has the two halves of the rows the other way round */
} GraftLoraTarget;

/* Where the file has @row of the model's layer. */
static inline gint64
graft_lora_target_row(const GraftLoraTarget *target, gint64 row)
{
  gint64 first = target->share * target->layer->shape.dims[0] / target->span;
  return graft_fused_row(target->layer, first, target->swapped, row);
}

/* The rows of the file's layer. */
static inline gint64
graft_lora_target_rows(const GraftLoraTarget *target)
{
  return target->layer->shape.dims[0] / target->span * target->shares;
}

/* Whether ComfyUI knows @layer by its native name alone, although it knows others by diffusers'. */
gboolean graft_layer_is_native_only(const GraftModel *model, const GraftLayer *layer);

/* "unet.mid_block.resnets.0.conv1". Each of these fills @target. */
char *graft_lora_diffusers_name(const GraftModel *model, const GraftLayer *layer,
                                GraftLoraTarget *target);

/* "diffusion_model.middle_block.0.in_layers.2", which ComfyUI has for every layer and tensor. */
char *graft_lora_comfy_name(const GraftModel *model, const GraftLayer *layer,
                            GraftLoraTarget *target);

/* "lora_unet_mid_block_resnets_0_conv1" */
char *graft_lora_kohya_name(const GraftModel *model, const GraftLayer *layer,
                            GraftLoraTarget *target);

/* The same for adapters that cannot share a fused layer: "lycoris_layers_0_attention_to_q". */
char *graft_lora_unfused_name(const GraftModel *model, const GraftLayer *layer,
                              GraftLoraTarget *target);

/* Every name that a trainer is known to use. @model must outlive it. */
typedef struct GraftLoraNames GraftLoraNames;

GraftLoraNames *graft_lora_names_new(const GraftModel *model);
void graft_lora_names_free(GraftLoraNames *names);

/* The GraftLoraTarget that @name stands for with the first of @endings that fits, or NULL. There
 * are none for what comes after the layer of a text encoder whose output the model takes. */
const GArray *graft_lora_names_find(const GraftLoraNames *names, int expert, const char *name,
                                    const char *const *endings);
