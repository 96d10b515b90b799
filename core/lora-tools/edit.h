/* The steps of graft_lora_edit(), for what does more before it writes. */
#pragma once

#include "lora-tools/input.h"

/* Whether a file may be written at @path. It never may where an input or the model is. */
gboolean graft_lora_edit_check_output(const GraftLoraEdit *edit, const char *path, GError **error);

/* The result, with its precision set, takes the place of the first input's file. */
GraftLoraReport *graft_lora_edit_apply(const GraftLoraEdit *edit, GraftLoraInputs *inputs,
                                       const GraftProgress *progress, GError **error);

/* The last chance to cancel. It makes the folder of the output. */
gboolean graft_lora_edit_begin_saving(const GraftLoraEdit *edit, const GraftProgress *progress,
                                      GError **error);
