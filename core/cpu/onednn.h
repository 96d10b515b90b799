/* All that Graft asks of oneDNN. It keeps to calls that versions 2 and 3 share. */
#pragma once

#include <glib.h>

/* c [m, n] = scale · a · b (+ c), on the calling thread. Matrices are row-major. */
void graft_onednn_multiply(gint64 m, gint64 n, gint64 k, float scale, const float *a,
                           gint64 a_stride, gboolean transpose_a, const float *b, gint64 b_stride,
                           gboolean transpose_b, float *c, gint64 c_stride, gboolean accumulate);

/* The version, and the instruction set that it has chosen. */
char *graft_onednn_describe(void);
