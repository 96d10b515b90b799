/* Matmuls with a frozen weight, taken in 8 bits.
 *
 * Each row of the weight is rotated by a Hadamard transform, which spreads a channel that is far
 * larger than the rest over many (Ashkboos et al., 2024), and is then rounded to 127 steps either
 * way of zero. That is ComfyUI's ConvRot. The forward pass does the same to each row of x, which
 * leaves the product as it is. The backward pass uses the same codes: it multiplies dy by the
 * weight's steps, rounds its rows, and rotates the result. The codes' products are summed exactly,
 * so the order of that sum changes no bit.
 *
 * Weights are stored in this form before any graph says how they are used. So a block's modulation
 * weights are rounded too, which halves their memory, although graft_is_int8() leaves their matmuls
 * out: those dequantise the weight, and multiply in the graph's precision. */
#pragma once

#include "graph/graph.h"
#include "graph/int8-rules.h"
#include "graph/operands.h"

#define GRAFT_INT8_LEAST_WIDTH 32
#define GRAFT_INT8_MOST_WIDTH (1 << 17) /* so that no sum can overflow */
#define GRAFT_INT8_MOST_ASPECT 16       /* a thinner matrix, such as an adapter's, gains nothing */

static inline gboolean
graft_int8_suits(gint64 out, gint64 in)
{
  return out % 8 == 0 && in % 8 == 0 && MIN(out, in) >= GRAFT_INT8_LEAST_WIDTH &&
         MAX(out, in) <= MIN(GRAFT_INT8_MOST_ASPECT * MIN(out, in), GRAFT_INT8_MOST_WIDTH);
}

/* Whether @node is such a matmul, forward or backward. Left out are the first and last layers, and
 * those that see one vector for each sample: they are little work, and all else depends on them. */
static inline gboolean
graft_is_int8(const GraftNode *node)
{
  return node->op == GRAFT_OP_MATMUL && node->result->graph->int8 && node->block != 0 &&
         node->in[MATMUL_B]->role == GRAFT_ROLE_FROZEN && graft_tokens(node->in[MATMUL_A]) > 1 &&
         graft_int8_suits(node->params.matmul.n, node->params.matmul.k);
}

/* Whether input @index is a quantised weight that @node decodes for itself. */
static inline gboolean
graft_reads_packed(const GraftNode *node, int index)
{
  return index == MATMUL_B && graft_is_int8(node) && graft_is_quantised(node->in[index]);
}
