/* The parts of a diffusion transformer in which text and picture keep their own weights, and meet
 * in attention (Esser et al., 2024). */
#pragma once

#include "models/family.h"

/* What every block of one pass shares. */
typedef struct {
  int heads, head_size;
  float epsilon;
  gboolean biased;
  GraftSight sight;
} GraftStreamForm;

/* [batch, width] each */
typedef struct {
  GraftTensor *shift, *scale, *gate;
} GraftAdaptation;

/* The @index-th three of @vectors [batch, n × 3 × width]. */
GraftAdaptation graft_adaptation_at(GraftTensor *vectors, gint64 width, int index);

/* Normalises @x and adapts it, on its way into a layer; and adds that layer's result @h to @x. */
GraftTensor *graft_adapt(const GraftStreamForm *form, GraftTensor *x, GraftAdaptation adaptation);
GraftTensor *graft_gate_onto(GraftTensor *x, GraftTensor *h, GraftAdaptation adaptation);

typedef struct {
  GraftTensor *x, *angles;
  GraftAdaptation attention, mlp;
  const char *mlp_name;
} GraftStream;

typedef GraftTensor *GraftMlp(const void *data, GraftScope scope, GraftTensor *x);

/* Updates both streams. */
void graft_double_block(const GraftStreamForm *form, GraftScope scope, GraftStream *text,
                        GraftStream *picture, GraftMlp *mlp, const void *data);

/* [batch] → [batch, @width], through @channels sinusoids and two layers. */
GraftTensor *graft_embed_number(const GraftStreamForm *form, GraftScope scope, GraftTensor *numbers,
                                gint64 channels, gint64 width);

/* The last norm and projection, and its @vectors from a @time that has been through SiLU. */
GraftTensor *graft_streams_head_vectors(const GraftStreamForm *form, GraftScope scope,
                                        GraftTensor *time);
GraftTensor *graft_streams_head(const GraftStreamForm *form, GraftScope scope, GraftTensor *x,
                                GraftTensor *vectors, gint64 channels);

/* Reads a list of @axes even numbers that add up to @head_size. */
void graft_rotary_configure(GraftRotary *rotary, GraftConfig *config, const char *key, int axes,
                            int head_size);
