/* The operations that only adapters need. */
#include "cpu/kernels/kernels.h"
#include "graph/dropout.h"

#define PIECE 1024L

static void
dropout_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  const float *addend = call->in[DROPOUT_ADDEND], *x = call->in[DROPOUT_X],
              share = call->node->params.dropout.share;
  guint64 layer_key =
    graft_splitmix(*(const guint64 *) call->in[DROPOUT_KEY], call->node->params.dropout.layer);
  float *y = call->result;

  for (gint64 i = begin; i < end; i++)
    y[i] = (addend != NULL ? addend[i] : 0) + x[i] * graft_dropout_factor(layer_key, i, share);
}

static void
run_dropout(const Call *call)
{
  graft_thread_pool_run(call->pool, graft_elements(call->node->result), STREAM_GRAIN, dropout_task,
                        call);
}

/* Makes rows @begin to @end of the result, each from one column of a matrix. */
static void
transpose_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  GraftMatrices size = call->node->params.matrices;

  for (gint64 line = begin; line < end; line++) {
    gint64 first = line / size.columns * size.rows * size.columns + line % size.columns;
    const float *from = (const float *) call->in[TRANSPOSE_X] + first * size.depth;
    float *to = call->result + line * size.rows * size.depth;

    for (gint64 row = 0; row < size.rows; row++, from += size.columns * size.depth)
      if (size.depth == 1)
        to[row] = *from;
      else
        memcpy(to + row * size.depth, from, size.depth * sizeof(float));
  }
}

static void
run_transpose(const Call *call)
{
  gint64 length = call->node->params.matrices.rows * call->node->params.matrices.depth;

  graft_thread_pool_run(call->pool, graft_elements(call->node->result) / length,
                        graft_divide_up(STREAM_GRAIN, length), transpose_task, call);
}

/* Σ a·b along one @row of the inputs @a and @b. */
static double
row_dot(const Call *call, int a, int b, gint64 row)
{
  gint64 width = graft_elements(call->node->in[a]) / graft_elements(call->node->result);
  float one[PIECE], other[PIECE];
  const float *second = a != b ? other : one;
  double sum = 0;

  for (gint64 first = 0; first < width; first += PIECE) {
    gint64 count = MIN(PIECE, width - first);
    Vec products = splat(0);

    pack(one, 0, stored_at(stored_input(call, a, width), row, first), 1, count);
    if (a != b)
      pack(other, 0, stored_at(stored_input(call, b, width), row, first), 1, count);
    FOR_LANES (i, n, count)
      products += load_n(one + i, n) * load_n(second + i, n);
    sum += total(products);
  }
  return sum;
}

static void
inverse_norms_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;

  for (gint64 row = begin; row < end; row++) {
    double square =
      row_dot(call, INVERSE_NORMS_WEIGHT, INVERSE_NORMS_WEIGHT, row) +
      (call->in[INVERSE_NORMS_A] != NULL ? row_dot(call, INVERSE_NORMS_A, INVERSE_NORMS_B, row)
                                         : 0);

    call->result[row] = square <= 0 ? 0 : (float) (call->node->params.numerator / sqrt(square));
  }
}

static void
run_inverse_norms(const Call *call)
{
  graft_thread_pool_run(call->pool, graft_elements(call->node->result), LINE, inverse_norms_task,
                        call);
}

const GraftCpuKernel ISA(dropout) = {run_dropout, NULL};
const GraftCpuKernel ISA(transpose) = {run_transpose, NULL};
const GraftCpuKernel ISA(inverse_norms) = {run_inverse_norms, NULL};
