/* Adaptive layer norm (AdaLN; Peebles and Xie, 2023). The timestep's embedding shifts and scales a
 * layer's input, and gates its output. */
#pragma once

#include "graph/ops.h"

typedef struct GraftAdaLn {
  GraftTensor *shift, *scale, *gate; /* [batch, width] each; there may be no shift */

  /* Optional: a sequence's first tokens, such as a reference image's, have vectors of their own. */
  const struct GraftAdaLn *prefix;
  gint64 prefix_tokens;
} GraftAdaLn;

/* The @index-th three of @vectors [batch, n × 3 × width]. */
GraftAdaLn graft_adaln_chunk(GraftTensor *vectors, gint64 width, int index);

/* A shift and then a scale, from @vectors [batch, 2 × width]. */
GraftAdaLn graft_adaln_pair(GraftTensor *vectors);

/* norm(x) · (1 + scale) + shift */
GraftTensor *graft_adaln(GraftTensor *x, GraftAdaLn adaln, float epsilon);

/* The same for an @x that has been through another kind of norm, and without a prefix. */
GraftTensor *graft_adaln_modulate(GraftTensor *x, GraftAdaLn adaln);

/* x + gate · h */
GraftTensor *graft_adaln_gate(GraftTensor *x, GraftTensor *h, GraftAdaLn adaln);
