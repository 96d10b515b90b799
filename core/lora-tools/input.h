/* A LoRA file that the tools work on, checked as far as that needs no model. */
#pragma once

#include "lora-tools/lora-tools.h"
#include "lora-tools/low-rank.h"
#include "lora-tools/recognise.h"

typedef enum { GRAFT_KEYS_DIFFUSERS, GRAFT_KEYS_KOHYA, GRAFT_KEYS_NATIVE } GraftKeyStyle;

typedef struct {
  GraftLoraFile *file;
  double strength;
  GPtrArray *families; /* that it could be for */

  /* These follow from the file. */
  GraftKeyStyle style;
  gboolean has_dora, has_lokr;
  GPtrArray *loose;        /* the tensors of no module */
  const GraftModel *model; /* the base model, or an outline, or NULL */
  GraftLoraNames *names;   /* of that model */

  const GraftModel *base; /* the rest is private */
  GraftModel *outline;
} GraftLoraInput;

/* One or more, all of one family. */
typedef struct {
  GPtrArray *each;
  GraftModel *base; /* or NULL */
} GraftLoraInputs;

gboolean graft_lora_inputs_open(GraftLoraInputs *inputs, const char *const *paths,
                                GraftLoraHints hints, const GraftProgress *progress,
                                GError **error);
void graft_lora_inputs_clear(GraftLoraInputs *inputs);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftLoraInputs, graft_lora_inputs_clear)

/* Takes @file in place of its own, with the same path. */
void graft_lora_input_replace(GraftLoraInput *input, GraftLoraFile *file);

/* Refuses a DoRA without its model's weights. */
gboolean graft_lora_input_check_base(const GraftLoraInput *input, GError **error);

double graft_lora_input_scale(const GraftLoraInput *input, const GraftLoraModule *module);

/* By diffusers' names where the family is known, so that every layout has the same blocks. */
char *graft_lora_input_block(const GraftLoraInput *input, const GraftLoraModule *module);

static inline gboolean
graft_module_is_plain(const GraftLoraModule *module)
{
  return !graft_module_is_lokr(module) && module->tensors[GRAFT_LORA_MAGNITUDES] == NULL;
}

/* Adds @strength times what @module changes. Several threads may do so at once. */
gboolean graft_lora_input_add(const GraftLoraInput *input, const GraftLoraModule *module,
                              double strength, GraftChange *change, GError **error);

/* For messages: the names of its families, with slashes between. */
char *graft_lora_input_name_families(const GraftLoraInput *input);
