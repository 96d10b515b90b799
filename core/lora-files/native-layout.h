/* The LoRA files of a family whose makers have a layout of their own: peft's keys, with native
 * names behind a prefix, and beside them the layers that are trained whole. */
#pragma once

#include "lora-files/bind-module.h"

static inline gboolean
graft_has_native_layout(const GraftModel *model)
{
  return model->family->lora.native_prefix != NULL;
}

/* Adds all of @lora, with each scale in B, and a digest of the model that it belongs to. */
void graft_native_layout_export(GraftLoraFile *file, const GraftModel *model, const GraftLora *lora,
                                const float *values);

/* If @file is in that layout, this adds every layer that is trained whole, and puts their tensors
 * in the set @taken. It refuses a file that lacks one, or that has the digest of another model. It
 * sets @scale if a config.json beside the file states one. */
gboolean graft_native_layout_bind(const GraftLoraFile *file, const GraftModel *model,
                                  GraftLoraBuilder *builder, GHashTable *taken, double *scale,
                                  GError **error);
