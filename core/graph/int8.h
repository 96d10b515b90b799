/* Matmuls with a frozen weight, taken in 8 bits.
 *
 * Both operands are cut into lines along the axis that is summed over, and the lines into groups.
 * Each group is mixed by a Hadamard transform, which leaves the product as it is but spreads a
 * channel that is far larger than the rest over all of them (Ashkboos et al., 2024). It is then
 * rounded to 127 steps either way of zero. The codes' products are summed exactly within a group,
 * and the groups in fp32, in order. */
#pragma once

#include "graph/graph.h"
#include "graph/int8-rules.h"
#include "graph/operands.h"

#define GRAFT_INT8_LEAST_WIDTH 32
#define GRAFT_INT8_MOST_ASPECT 16 /* a thinner matrix, such as an adapter's, gains nothing */

/* Whether @node is such a matmul, forward or backward. Left out are the first and last layers, and
 * those that see one vector for each sample: they are little work, and all else depends on them. */
static inline gboolean
graft_is_int8(const GraftNode *node)
{
  if (node->op != GRAFT_OP_MATMUL || !node->result->graph->int8 || node->block == 0 ||
      node->in[MATMUL_B]->role != GRAFT_ROLE_FROZEN)
    return FALSE;

  gint64 n = node->params.matmul.n, k = node->params.matmul.k;
  return graft_tokens(node->in[MATMUL_A]) > 1 && n % 8 == 0 && k % 8 == 0 &&
         MIN(n, k) >= GRAFT_INT8_LEAST_WIDTH && MAX(n, k) <= GRAFT_INT8_MOST_ASPECT * MIN(n, k);
}

/* Whether input @index is a quantised weight that @node decodes for itself. */
static inline gboolean
graft_reads_packed(const GraftNode *node, int index)
{
  return index == MATMUL_B && graft_is_int8(node) && graft_is_quantised(node->in[index]);
}
