/* Matmuls in bf16 by oneDNN, for CPUs with AMX. Both factors have one type. */
#include "cpu/kernel.h"
#include "cpu/onednn.h"

#define SIDE 512L /* of a block of the result, which is summed in fp32 and rounded once */

/* An operand that the matmul takes to be @width wide. */
static GraftMatrix
matrix_of(const GraftTensor *tensor, const void *data, gint64 width, gboolean transposed)
{
  gint64 pitch = graft_pitch_as(tensor, width);
  return (GraftMatrix){(char *) data, tensor->type, transposed ? 1 : pitch, transposed ? pitch : 1};
}

static GraftMatrix
from(GraftMatrix matrix, gint64 row, gint64 column)
{
  matrix.data +=
    (row * matrix.row_step + column * matrix.column_step) * graft_type_size(matrix.type);
  return matrix;
}

typedef struct {
  const GraftCpuCall *call;
  int across, deep; /* the pieces of a stacked weight lie along one of these */
  gint64 n, k;      /* of one piece */
} Args;

static GraftMatrix
piece_of(const Args *args, int index)
{
  const GraftNode *node = args->call->node;
  gboolean transposed = node->params.matmul.transpose_b;

  return matrix_of(node->in[MATMUL_B],
                   index > 0 ? node->in[MATMUL_B]->more[index - 1].stored
                             : args->call->in[MATMUL_B],
                   transposed ? args->k : args->n, transposed);
}

/* One row of a block: scale·@sums + addend + bias. */
static void
finish_row(const GraftCpuCall *call, float *sums, const float *bias, GraftCorner at, gint64 count)
{
  const GraftNode *node = call->node;
  gint64 n = node->params.matmul.n;
  GraftMatrix y = from(matrix_of(node->result, call->result, n, FALSE), at.row, at.channel);
  float addend[SIDE] = {0};

  if (node->in[MATMUL_ADDEND] != NULL)
    graft_type_widen(node->in[MATMUL_ADDEND]->type,
                     from(matrix_of(node->in[MATMUL_ADDEND], call->in[MATMUL_ADDEND], n, FALSE),
                          at.row, at.channel)
                       .data,
                     addend, count);
  for (gint64 i = 0; i < count; i++)
    sums[i] = node->params.matmul.scale * sums[i] + (addend[i] + bias[i]);
  graft_type_narrow(y.type, sums, y.data, count);
}

static void
multiply_block(const void *data, gint64 index, gint64 end, int thread)
{
  const Args *args = data;
  const GraftCpuCall *call = args->call;
  const GraftNode *node = call->node;
  gint64 m = node->params.matmul.m, strips = graft_divide_up(args->n, SIDE);
  int piece = (int) (index / strips % args->across);
  gint64 row = index / strips / args->across * SIDE, column = index % strips * SIDE;
  gint64 rows = MIN(SIDE, m - row), columns = MIN(SIDE, args->n - column);
  gboolean transposed = node->params.matmul.transpose_a;
  GraftMatrix a = matrix_of(node->in[MATMUL_A], call->in[MATMUL_A],
                            transposed ? m : node->params.matmul.k, transposed);
  float *sums = call->scratch + 2 * SIDE * SIDE * thread, *more = sums + SIDE * SIDE;
  float bias[SIDE] = {0};

  for (int step = 0; step < args->deep; step++) {
    graft_onednn_multiply_stored(rows, columns, args->k, from(a, row, step * args->k),
                                 from(piece_of(args, piece + step), 0, column),
                                 step == 0 ? sums : more);
    for (gint64 i = 0; step > 0 && i < rows * columns; i++)
      sums[i] += more[i];
  }

  column += piece * args->n;
  if (node->in[MATMUL_BIAS] != NULL && node->in[MATMUL_BIAS]->role == GRAFT_ROLE_FROZEN)
    graft_weight_expand(node->in[MATMUL_BIAS], column, columns, bias);
  else if (node->in[MATMUL_BIAS] != NULL)
    graft_type_expand(node->in[MATMUL_BIAS]->type, 1, call->in[MATMUL_BIAS], column, columns, bias);
  for (gint64 i = 0; i < rows; i++)
    finish_row(call, sums + i * columns, bias, (GraftCorner){row + i, column}, columns);
}

static void
run_matmul(const GraftCpuCall *call)
{
  const GraftParams *params = &call->node->params;
  int pieces = MAX(call->node->in[MATMUL_B]->pieces, 1);
  Args args = {call, params->matmul.transpose_b ? pieces : 1,
               params->matmul.transpose_b ? 1 : pieces, params->matmul.n, params->matmul.k};

  args.n /= args.across;
  args.k /= args.deep;
  graft_thread_pool_run(call->pool,
                        graft_divide_up(params->matmul.m, SIDE) * args.across *
                          graft_divide_up(args.n, SIDE),
                        1, multiply_block, &args);
}

static gint64
matmul_scratch(const GraftNode *node, int threads)
{
  return 2 * SIDE * SIDE * threads;
}

const GraftCpuKernel graft_cpu_onednn_matmul = {run_matmul, matmul_scratch};
