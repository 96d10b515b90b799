/* Gives LoRA files the keys of one layout, by binding each to its model or outline and exporting
 * it again. */
#pragma once

#include "lora-tools/input.h"

/* Whether the inputs' modules cannot be taken under the names that they have. */
gboolean graft_lora_inputs_need_renaming(const GraftLoraInputs *inputs, GraftLayout layout);

/* Afterwards, modules that change the same layer have the same name. */
gboolean graft_lora_inputs_rename(GraftLoraInputs *inputs, GraftLayout layout,
                                  const GraftProgress *progress, GError **error);
