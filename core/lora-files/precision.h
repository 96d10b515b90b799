/* Saving a LoRA in half precision without losing its values. */
#pragma once

#include "lora-files/lora-file.h"
#include "options/options.h"

static inline GraftDataType
graft_save_precision_type(GraftPrecision precision, GraftDataType automatic)
{
  return precision == GRAFT_PRECISION_AUTO   ? automatic
         : precision == GRAFT_PRECISION_FP16 ? GRAFT_F16
         : precision == GRAFT_PRECISION_BF16 ? GRAFT_BF16
                                             : GRAFT_F32;
}

/* Has @file written in @type. Where a layer's values are too large or too small for that, one
 * factor is multiplied by a power of two and the other divided by it, which leaves their product
 * as it is. If that does not save them, the error is about the option "save-precision". */
gboolean graft_lora_file_set_precision(GraftLoraFile *file, GraftDataType type, GError **error);
