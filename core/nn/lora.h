/* Which layers carry a low-rank adapter, and where its two matrices lie in the bank. A layer's
 * weight changes by scale·B·A. The values that are trained belong to the engine. */
#pragma once

#include "graph/tensor.h"

/* A linear layer or a convolution: anything that can carry an adapter. */
typedef struct {
  char *path;       /* diffusers' name, with its component: "unet.mid_block.resnets.0.conv1" */
  GraftShape shape; /* of its weight: [out, in] or [out, in, side, side] */
} GraftLayer;

GraftLayer *graft_layer_new(const char *path, GraftShape shape);
void graft_layer_free(GraftLayer *layer);

typedef struct {
  GraftShape shape;
  gint64 offset; /* in elements */
} GraftFactor;

typedef struct {
  const GraftLayer *layer;
  GraftFactor a, b; /* [rank, in, …] and [out, rank, …] */
  float scale;
} GraftAdapter;

typedef struct {
  GPtrArray *adapters;
  GHashTable *by_path;
  gint64 elements; /* of the bank */
  float *values;   /* as many, if it comes from a file */
} GraftLora;

/* LoRAs with values, which apply as they are. Any may be NULL. */
typedef struct {
  const GraftLora *loras[2];
} GraftFrozenLoras;

GraftLora *graft_lora_new(void);
void graft_lora_free(GraftLora *lora);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftLora, graft_lora_free)

/* @layer must outlive @lora. */
const GraftAdapter *graft_lora_add(GraftLora *lora, const GraftLayer *layer, gint64 rank,
                                   float scale);
const GraftAdapter *graft_lora_find(const GraftLora *lora, const char *path);

/* The starting values: B is zero, so the model starts unchanged. */
float *graft_lora_initial_values(const GraftLora *lora, guint64 seed);
