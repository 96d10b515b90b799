/* A LoRA as it is handed to others: in the layout of one program, with its author's details, and
 * with a cover image and a model card beside it. */
#pragma once

#include "lora-tools/details.h"
#include "lora-tools/lora-tools.h"

typedef struct {
  const char *input;
  GraftLoraHints hints;
  GraftTargetProgram program;
  GraftPrecision precision; /* auto is the input's */
  GraftLoraDetails details;
  const char *cover; /* an image, or NULL */
  gboolean has_card;
  const char *output; /* or NULL, to see what would be written */
  gboolean overwrite;
} GraftLoraPackage;

/* The files that it writes: the LoRA or one for each expert, then the cover and the card. */
GStrv graft_lora_package_list(const GraftLoraPackage *package);

/* Writes them, and describes the LoRA. What the program would not load comes as a notice. */
GraftLoraReport *graft_lora_package(const GraftLoraPackage *package, const GraftProgress *progress,
                                    GError **error);
