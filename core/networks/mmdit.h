/* The parts of a diffusion transformer in which text and image keep their own weights, and meet
 * in attention (Esser et al., 2024). */
#pragma once

#include "networks/network.h"
#include "nn/adaln.h"

/* What every block of one pass shares. */
typedef struct {
  int heads, head_size;
  float epsilon;
  gboolean biased;
  GraftAttentionMask attention_mask;
} GraftMmditSpec;

typedef struct {
  GraftTensor *x, *angles;
  GraftAdaLn attention, mlp;
  const char *mlp_name;
} GraftMmditStream;

typedef GraftTensor *GraftMlp(const void *data, GraftScope scope, GraftTensor *x);

/* Updates both streams. */
void graft_mmdit_block(const GraftMmditSpec *spec, GraftScope scope, GraftMmditStream *text,
                       GraftMmditStream *image, GraftMlp *mlp, const void *data);

/* The last norm and projection. @vectors are what "norm_out.linear" makes of the time. */
GraftTensor *graft_mmdit_head(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x,
                              GraftTensor *vectors, gint64 channels);

/* Reads a list of @axes even numbers that add up to @head_size. */
void graft_rotary_configure(GraftRotary *rotary, GraftConfig *config, const char *key, int axes,
                            int head_size);
