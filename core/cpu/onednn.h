/* All that Graft asks of oneDNN. Versions 2 and 3 both serve. */
#pragma once

#include "graph/vocabulary.h"

#include <glib.h>

/* c [m, n] = scale · a · b (+ c), on the calling thread. Matrices are row-major. */
void graft_onednn_multiply(gint64 m, gint64 n, gint64 k, float scale, const float *a,
                           gint64 a_stride, gboolean transpose_a, const float *b, gint64 b_stride,
                           gboolean transpose_b, float *c, gint64 c_stride, gboolean accumulate);

/* In fp32, or in bf16 where the CPU multiplies that. One of its steps is 1. */
typedef struct {
  char *data;
  GraftDataType type;
  gint64 row_step, column_step;
} GraftMatrix;

gboolean graft_onednn_has_amx(void);

/* c [m, n] = a · b, for factors of one type, on the calling thread. */
void graft_onednn_multiply_stored(gint64 m, gint64 n, gint64 k, GraftMatrix a, GraftMatrix b,
                                  float *c);

/* The version, and the instruction set that it has chosen. */
char *graft_onednn_describe(void);
