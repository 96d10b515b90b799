/* What LoRA files call a model's layers. */
#pragma once

#include "models/model.h"

/* The rows of a file's layer that belong to one of the model's: all, or a share of a fused one. */
typedef struct {
  const GraftLayer *layer;
  int share, shares;
  gboolean swapped; /* the file has the two halves of the rows the other way round */
} GraftLoraTarget;

/* Where the file has @row of the model's layer. */
static inline gint64
graft_lora_target_row(const GraftLoraTarget *target, gint64 row)
{
  gint64 rows = target->layer->shape.dims[0];
  return target->share * rows + (target->swapped ? (row + rows / 2) % rows : row);
}

GraftPartKind graft_layer_part(const GraftModel *model, const GraftLayer *layer);

/* "unet.mid_block.resnets.0.conv1" */
char *graft_lora_diffusers_name(const GraftModel *model, const GraftLayer *layer);

/* "lora_unet_mid_block_resnets_0_conv1". Fills @target. */
char *graft_lora_kohya_name(const GraftModel *model, const GraftLayer *layer,
                            GraftLoraTarget *target);

/* The same for adapters that cannot share a fused layer: "lycoris_layers_0_attention_to_q". */
char *graft_lora_unfused_name(const GraftModel *model, const GraftLayer *layer,
                              GraftLoraTarget *target);

/* Every spelling that a trainer is known to use. @model must outlive it. */
typedef struct GraftLoraNames GraftLoraNames;

GraftLoraNames *graft_lora_names_new(const GraftModel *model);
void graft_lora_names_free(GraftLoraNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftLoraNames, graft_lora_names_free)

/* The GraftLoraTarget that @name stands for, or NULL. There are none for a layer of a text encoder
 * that comes after the one whose output the model takes. */
const GArray *graft_lora_names_find(const GraftLoraNames *names, const char *name);
