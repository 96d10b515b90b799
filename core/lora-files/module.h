/* The tensors that a file has for one layer, and the adapters that they stand for. */
#pragma once

#include "lora-files/key-names.h"

typedef enum {
  GRAFT_PIECE_DOWN,
  GRAFT_PIECE_UP,
  GRAFT_PIECE_ALPHA,
  GRAFT_PIECE_MAGNITUDES,
  GRAFT_PIECE_W2, /* a LoKr's large factor if it is whole; otherwise that is up·down */
  GRAFT_PIECE_W1,
  GRAFT_PIECE_W1_DOWN,
  GRAFT_PIECE_W1_UP,
  GRAFT_N_PIECES,
} GraftPiece;

typedef struct {
  char *name;
  const GraftStoredTensor *tensors[GRAFT_N_PIECES];
} GraftModule;

typedef enum {
  GRAFT_MODULE_SOUND,
  GRAFT_MODULE_INCOMPLETE,
  GRAFT_MODULE_MISFIT,
  GRAFT_MODULE_DAMAGED,
  GRAFT_MODULE_MIXED, /* a LoKr with a magnitude for each output */
} GraftModuleFault;

GraftModuleFault graft_module_check(const GraftModule *module, const GraftLoraTarget *target);

/* What alpha is divided by; 0 in a LoKr with whole factors. The module must be sound. */
gint64 graft_module_rank(const GraftModule *module);

/* A LoRA that is being read. */
typedef struct {
  GraftLora *lora;
  GArray *parameters;
  float strength;
  GraftDoraNorm norm;
} GraftLoraReading;

/* Adds the adapters of the GraftLoraTarget that the module changes. FALSE if a value is not finite.
 */
gboolean graft_module_add(const GraftModule *module, const GArray *targets, double scale,
                          GraftLoraReading *reading);

/* Adds @target's part of a @difference, unless that has a fault. */
GraftModuleFault graft_difference_add(const GraftStoredTensor *difference,
                                      const GraftLoraTarget *target, GraftLoraReading *reading);

/* The LoRA, with its values and its strength. */
GraftLora *graft_lora_reading_finish(GraftLoraReading *reading);
