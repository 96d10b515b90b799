/* Layers that find their weights by name. Adapters attach here, so no model mentions them. */
#pragma once

#include "graph/ops.h"
#include "io/weights/conversion.h"
#include "io/weights/weights.h"
#include "nn/lora.h"

/* A place in a network's tree of names. Passed by value. */
typedef struct {
  GraftGraph *graph;
  const char *component; /* such as "unet" */
  const char *path;      /* within the component; NULL at its root */
  gconstpointer network; /* whose names these are */
  GraftWeights *weights; /* NULL when only planning */
  const GraftLora *lora; /* or NULL */
  GPtrArray *layers;     /* if not NULL, collects a GraftLayer for each that is recorded */
  GPtrArray *tensors;    /* the same for each of their tensors, and for all others */
  GraftFrozenLoras frozen;
  GraftDataType assumed;        /* the type of the weights when only planning */
  GraftConversion *conversion;  /* NULL if all weights stay as they are stored */
  gboolean keeps_weights_apart; /* graft_linears() stacks none; a DoRA requires it */
  GraftTensor *dropout_key;     /* NULL unless the LoRA's dropout applies */
} GraftScope;

GraftScope graft_in(GraftScope parent, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* With any differences that LoRAs have for it. */
GraftTensor *graft_weight(GraftScope scope, GraftShape shape);

typedef GraftTensor *GraftLinear(GraftScope scope, GraftTensor *x, gint64 width);
GraftLinear graft_linear, graft_linear_unbiased;

/* Up to GRAFT_MAX_PIECES layers of one @width that all take @x, such as q, k and v. They share one
 * matmul wherever their storage and adapters allow it. @names ends with NULL. */
void graft_linears(GraftScope scope, const char *const *names, GraftTensor *x, gint64 width,
                   gboolean biased, GraftTensor **results);

/* These three add their result to @residual, for free. */
GraftTensor *graft_linear_onto(GraftScope scope, GraftTensor *x, GraftTensor *residual);
GraftTensor *graft_linear_unbiased_onto(GraftScope scope, GraftTensor *x, GraftTensor *residual);
GraftTensor *graft_conv_onto(GraftScope scope, GraftTensor *x, int side, GraftTensor *residual);

/* Keeps the image's size. */
GraftTensor *graft_conv(GraftScope scope, GraftTensor *x, int side, gint64 width);

/* 3×3 with stride 2. There is always one pixel of padding below and right; @before is the rest. */
GraftTensor *graft_conv_halving(GraftScope scope, GraftTensor *x, int before);

GraftTensor *graft_layer_norm(GraftScope scope, GraftTensor *x, float epsilon);
GraftTensor *graft_rms_norm(GraftScope scope, GraftTensor *x, float epsilon);
GraftTensor *graft_head_norm(GraftScope scope, GraftTensor *x, gint64 head_size, float epsilon);
/* The gain is 1 + weight, for each run of @size channels. */
GraftTensor *graft_zero_centred_rms_norm(GraftScope scope, GraftTensor *x, gint64 size,
                                         float epsilon);
GraftTensor *graft_group_norm(GraftScope scope, GraftTensor *x, int groups, float epsilon,
                              GraftActivation activation);

/* Diffusers' TimestepEmbedding: two linear layers with SiLU between them. */
GraftTensor *graft_time_mlp(GraftScope scope, GraftTensor *x, gint64 width, gboolean biased);

/* Adds the "scale_shift_table" of a block to the @count modulation @vectors that all share. */
GraftTensor *graft_add_table(GraftScope scope, GraftTensor *vectors, gint64 count);

/* Joins @all by halves, so that none is copied more than a few times. */
GraftTensor *graft_fold(GraftTensor *(*join)(GraftTensor *a, GraftTensor *b), GraftTensor **all,
                        guint count);
