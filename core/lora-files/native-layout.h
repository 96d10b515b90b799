/* The adapter files of a family whose makers have a layout of their own: peft's keys, with native
 * names behind a prefix, and beside them the layers that are trained whole. */
#pragma once

#include "lora-files/bind-module.h"

static inline gboolean
graft_has_native_layout(const GraftModel *model)
{
  return model->family->lora.native_prefix != NULL;
}

/* Adds all of @lora, with each scale in B, and a mark of the model that it belongs to. */
void graft_native_layout_write(GraftTensorWriter *file, const GraftModel *model,
                               const GraftLora *lora, const float *values);

/* Whether @file is in that layout. */
gboolean graft_native_layout_wrote(const GraftSafetensors *file, const GraftModel *model);

/* Adds every layer that is trained whole, and puts their tensors in the set @taken. It refuses a
 * file that lacks one, or that has the mark of another model. */
gboolean graft_native_layout_read_whole(const GraftSafetensors *file, const GraftModel *model,
                                        GraftLoraBuilder *builder, GHashTable *taken,
                                        GError **error);

/* Leaves @scale as it is unless a config.json belongs to @file, and states one. */
gboolean graft_native_layout_read_scale(const GraftSafetensors *file, const GraftModel *model,
                                        double *scale, GError **error);
