/* Which family a LoRA file is for, and which layers its modules change, with or without a model. */
#pragma once

#include "lora-files/bind.h"

/* The families whose layers the modules of @file fit, or the one that its metadata names among
 * those. If they fit none, it is the one that the metadata names. One GraftFamily stands for all
 * that take the same LoRAs. @only may be NULL, and otherwise overrules the metadata. */
GPtrArray *graft_lora_recognise(const GraftLoraFile *file, const GraftFamily *only);

static inline gboolean
graft_families_share_loras(const GraftFamily *first, const GraftFamily *second)
{
  return g_str_equal(first->outline.stated, second->outline.stated);
}

const GraftFamily *graft_lora_find_family(const char *name, GError **error);

/* An outline whose layers have the shapes that @file implies. NULL if a module fits none. */
GraftModel *graft_lora_outline(const GraftLoraFile *file, const GraftFamily *family);

/* The GraftLoraTarget of @module, or NULL. */
const GArray *graft_lora_module_targets(const GraftLoraNames *names, const GraftLoraModule *module);
