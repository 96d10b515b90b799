/* The tensors that a file has for one layer, and the adapters that they stand for. */
#pragma once

#include "lora-files/key-names.h"

typedef enum {
  GRAFT_LORA_DOWN,
  GRAFT_LORA_UP,
  GRAFT_LORA_ALPHA,
  GRAFT_LORA_MAGNITUDES,
  GRAFT_LORA_W2, /* a LoKr's large factor if it is whole; otherwise that is up·down */
  GRAFT_LORA_W1,
  GRAFT_LORA_W1_DOWN,
  GRAFT_LORA_W1_UP,
  GRAFT_N_LORA_ROLES,
} GraftLoraRole;

typedef struct {
  char *name;
  const GraftStoredTensor *tensors[GRAFT_N_LORA_ROLES];
} GraftLoraModule;

typedef enum {
  GRAFT_MODULE_VALID,
  GRAFT_MODULE_INCOMPLETE,
  GRAFT_MODULE_MISMATCH,
  GRAFT_MODULE_DAMAGED,
  GRAFT_MODULE_MIXED, /* a LoKr with a magnitude for each output */
} GraftModuleFault;

GraftModuleFault graft_module_check(const GraftLoraModule *module, const GraftLoraTarget *target);

/* What alpha is divided by; 0 in a LoKr with whole factors. The module must be sound. */
gint64 graft_lora_module_rank(const GraftLoraModule *module);

/* A LoRA that is being read. */
typedef struct {
  GraftLora *lora;
  GArray *parameters;
  float strength;
  GraftDoraNorm norm;
} GraftLoraBuilder;

/* Adds the adapters of the GraftLoraTarget that the module changes. FALSE if a value is not finite.
 */
gboolean graft_module_add(const GraftLoraModule *module, const GArray *targets, double scale,
                          GraftLoraBuilder *builder);

/* Adds @target's part of a @difference, unless that has a fault. */
GraftModuleFault graft_difference_add(const GraftStoredTensor *difference,
                                      const GraftLoraTarget *target, GraftLoraBuilder *builder);

/* The LoRA, with its values and its strength. */
GraftLora *graft_lora_builder_finish(GraftLoraBuilder *builder);
