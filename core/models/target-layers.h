/* Which of a model's layers get adapters. */
#pragma once

#include "models/model.h"

typedef struct {
  const char *layers; /* "attention", "attention-mlp", "linear", "all" or a pattern */
  /* Also the text encoders': those of the same kind, or that the pattern matches, or else their
   * attention. */
  gboolean with_text;
  gboolean without_references; /* so the layers that only those pass through would learn nothing */
} GraftLayerChoice;

GraftLora *graft_model_new_lora(const GraftModel *model, GraftLayerChoice choice, int rank,
                                double alpha, GError **error);
