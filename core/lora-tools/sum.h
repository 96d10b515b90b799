/* The sum of LoRA files whose modules have the same names, layer by layer on all CPUs. */
#pragma once

#include "lora-tools/input.h"

typedef struct {
  GraftLoraInput *const *inputs;
  guint count;
  const char *blocks;
  gint64 rank;       /* 0 for no limit */
  gboolean flattens; /* every module becomes a plain LoRA's, as it does with a rank */
} GraftLoraSum;

/* Fills @result, with no metadata, unless that is NULL. Returns the GraftLoraBlock of the sum. */
GArray *graft_lora_sum(const GraftLoraSum *sum, GraftLoraFile *result,
                       const GraftProgress *progress, GError **error);
