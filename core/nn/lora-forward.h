/* Recording a layer together with its adapters. */
#pragma once

#include "graph/ops.h"
#include "nn/lora.h"

/* A layer where it is used. */
typedef struct {
  GraftTensor *x, *weight;
  GraftConvGeometry geometry;
  GraftTensor *bias, *residual; /* or NULL */
} GraftLinearArgs;

typedef struct {
  const GraftAdapter *adapter;
  const float *values; /* of a frozen LoRA; NULL for those in the parameter buffer */
  GraftTensor *x;      /* the layer's input, or what dropout leaves of it */
  int share;           /* which of the adapter's fused layers this is */
} GraftAttachment;

/* The differences of a layer's weight, its frozen adapters, and last the trained one. */
typedef struct {
  GraftAttachment all[2 * (G_N_ELEMENTS(((GraftFrozenLoras){0}).loras) + 1)];
  int count;
} GraftAttachments;

/* residual + W·x + bias, and what each of the @attached adapters changes of that. */
GraftTensor *graft_lora_forward(GraftLinearArgs args, GraftAttachments attached);

/* The same for the layers whose weights and biases are stacked in @args, none with a DoRA. */
void graft_lora_forward_stacked(GraftLinearArgs args, const GraftAttachments *attached,
                                GraftTensor **results);

/* @tensor plus its @differences. A vector comes as a row in fp32. */
GraftTensor *graft_add_differences(GraftTensor *tensor, const GraftAttachments *differences);

/* [1, out]: the adapter's strength over the @norm of each row of @weight. */
GraftTensor *graft_dora_inverse_norms(GraftTensor *weight, GraftAttachment attached,
                                      GraftDoraNorm norm);
