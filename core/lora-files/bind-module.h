/* Turns one module of a LoRA file into the adapters that it stands for. */
#pragma once

#include "lora-files/key-names.h"
#include "lora-files/lora-file.h"

typedef enum {
  GRAFT_MODULE_VALID,
  GRAFT_MODULE_INCOMPLETE,
  GRAFT_MODULE_MISMATCH,
  GRAFT_MODULE_DAMAGED,
  GRAFT_MODULE_MIXED, /* a LoKr with a magnitude for each output */
} GraftModuleFault;

GraftModuleFault graft_module_check(const GraftLoraModule *module, const GraftLoraTarget *target);

gboolean graft_module_is_lokr(const GraftLoraModule *module);

/* That of the weight which it changes, as far as its own tensors tell. It has no elements if they
 * form no matrix. */
GraftShape graft_module_weight_shape(const GraftLoraModule *module);

/* A LoRA that is being built from a file. */
typedef struct {
  GraftLora *lora;
  GArray *parameters;
  float strength;
  GraftDoraNorm norm;
} GraftLoraBuilder;

/* The values of all adapters so far. Those that are new are zeros. */
float *graft_lora_builder_values(GraftLoraBuilder *builder);

/* Adds an adapter for each GraftLoraTarget in @targets. FALSE if a value is not finite. */
gboolean graft_module_add(const GraftLoraModule *module, const GArray *targets, double scale,
                          GraftLoraBuilder *builder);

/* Adds @target's part of a @difference, unless that has a fault. */
GraftModuleFault graft_difference_add(const GraftStoredTensor *difference,
                                      const GraftLoraTarget *target, GraftLoraBuilder *builder);

/* The LoRA, with its values and its strength. */
GraftLora *graft_lora_builder_finish(GraftLoraBuilder *builder);
