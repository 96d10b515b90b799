/* Matches the modules of a LoRA file to the layers of a model, whichever trainer named them. */
#pragma once

#include "lora-files/bind-module.h"
#include "models/model.h"

/* The adapters in @file with their values, scaled by @strength. @skipped, if not NULL, counts those
 * on layers of a text encoder that @model never runs. */
GraftLora *graft_lora_bind(const GraftLoraFile *file, const GraftModel *model, double strength,
                           guint *skipped, GError **error);

/* Reads the file at @path, and binds it. */
GraftLora *graft_lora_load(const char *path, const GraftModel *model, double strength,
                           GError **error);

/* The rest need no model. This refuses the types of adapter that Graft lacks. */
gboolean graft_lora_check_supported(const GraftLoraFile *file, GError **error);

/* Whether the tensor is added to one of the model's as it is. */
gboolean graft_lora_key_is_difference(const char *key);

/* By its alpha, or by peft's config for the component that @path starts with, or @otherwise. NaN if
 * the alpha is no number. */
double graft_lora_module_scale(const GraftLoraFile *file, const GraftLoraModule *module,
                               const char *path, double otherwise);

gboolean graft_lora_refuse_module(const GraftLoraFile *file, const char *name,
                                  GraftModuleFault fault, GError **error);
