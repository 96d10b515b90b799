/* Adaptive layer norm (AdaLN; Peebles and Xie, 2023). The timestep's embedding shifts and scales a
 * layer's input, and gates its output. */
#pragma once

#include "graph/ops.h"

/* [batch, width] each */
typedef struct {
  GraftTensor *shift, *scale, *gate;
} GraftAdaLn;

/* The @index-th three of @vectors [batch, n × 3 × width]. */
GraftAdaLn graft_adaln_chunk(GraftTensor *vectors, gint64 width, int index);

/* norm(x) · (1 + scale) + shift */
GraftTensor *graft_adaln(GraftTensor *x, GraftAdaLn adaln, float epsilon);

/* x + gate · h */
GraftTensor *graft_adaln_gate(GraftTensor *x, GraftTensor *h, GraftAdaLn adaln);
