/* How ComfyUI's files say that a weight is quantised: by the tensors beside it, and by a
 * description in JSON. docs/quantisation.md lists the formats. */
#pragma once

#include "io/weights/safetensors.h"

/* The descriptions that @file has in its metadata, by layer. It is empty if there are none. */
json_t *graft_quantised_layers(const GraftSafetensors *file, GError **error);

/* Gives a quantised @tensor its type, shape and scales. Refuses one that is the sign of a format
 * that Graft cannot read. @layers is from graft_quantised_layers(). If only the file's header is
 * here, the shape is right, and the checks that need values are left out. */
gboolean graft_quantised_interpret(GraftStoredTensor *tensor, const json_t *layers, GError **error);

/* Whether @tensor is no weight, but says something about how one is stored. */
gboolean graft_quantised_is_note(const GraftStoredTensor *tensor);
