/* Matmuls in 8 bits, as graph/int8.h defines them, so that a GPU has something to be compared
 * with. The codes are kept in fp32, where their sums are exact: this is no faster than fp32. */
#include "graph/int8.h"
#include "cpu/kernel.h"
#include "cpu/onednn.h"

#define TILE 96 /* rows and columns of the result that a thread takes at a time */
#define LINE_GRAIN 16

/* An input, seen as rows of so many columns. */
typedef struct {
  const GraftTensor *tensor;
  const char *data;
  gint64 columns;
} Matrix;

typedef struct {
  Matrix matrix;
  gint64 lines;
  gboolean by_rows;     /* else its lines are its columns */
  gint64 values, depth; /* in a line, without and with the padding */
  gboolean is_weight;
  float *codes, *steps; /* [lines, depth] and [groups, lines] */
} Operand;

typedef struct {
  const GraftCpuCall *call;
  Operand x, weight;
} Matmul;

static gint64
depth_of(const GraftNode *node)
{
  return graft_round_up(node->params.matmul.k, GRAFT_INT8_SPAN);
}

static gint64
int8_scratch(const GraftNode *node, int threads)
{
  return (node->params.matmul.m + node->params.matmul.n) *
         (depth_of(node) + graft_divide_up(depth_of(node), GRAFT_INT8_GROUP));
}

/* An absent matrix leaves @values alone. */
static void
read_values(Matrix matrix, gint64 row, gint64 column, gint64 count, float *values)
{
  const GraftTensor *tensor = matrix.tensor;

  if (tensor == NULL)
    return;
  if (tensor->pieces > 1)
    graft_weight_expand(tensor, row * matrix.columns + column, count, values);
  else
    graft_type_expand(tensor->type, 1, matrix.data,
                      row * graft_pitch_as(tensor, matrix.columns) + column, count, values);
}

static void
read_line(const Operand *operand, gint64 line, float *values)
{
  if (operand->by_rows)
    read_values(operand->matrix, line, 0, operand->values, values);
  for (gint64 i = 0; !operand->by_rows && i < operand->values; i++)
    read_values(operand->matrix, i, line, 1, values + i);
  memset(values + operand->values, 0, (operand->depth - operand->values) * sizeof(float));
}

/* Turns @count values into their codes, and gives their largest magnitude once mixed. */
static float
quantise_group(float *values, int count, int span)
{
  float largest = 0;

  for (int i = 0; i < count; i++)
    values[i] *= graft_int8_sign(i);
  for (int apart = 1; apart < span; apart *= 2)
    for (int first = 0; first < count; first += 2 * apart)
      for (int i = first; i < first + apart; i++)
        graft_int8_butterfly(&values[i], &values[i + apart]);
  for (int i = 0; i < count; i++)
    largest = MAX(largest, graft_int8_magnitude(values[i]));

  float gain = graft_int8_gain(largest);
  for (int i = 0; i < count; i++)
    values[i] = rintf(gain * values[i]);
  return largest;
}

static void
quantise_lines(const void *data, gint64 begin, gint64 end, int thread)
{
  const Operand *operand = data;

  for (gint64 line = begin; line < end; line++) {
    float *values = operand->codes + line * operand->depth;

    read_line(operand, line, values);
    for (gint64 first = 0; first < operand->depth; first += GRAFT_INT8_GROUP) {
      gint64 group = first / GRAFT_INT8_GROUP;
      int span = graft_int8_span((int) operand->depth, (int) group);
      float largest =
        quantise_group(values + first, (int) MIN(GRAFT_INT8_GROUP, operand->depth - first), span);

      operand->steps[group * operand->lines + line] =
        graft_int8_step(largest, operand->is_weight ? 1 : span);
    }
  }
}

static void
multiply_tile(const Matmul *args, gint64 row, gint64 column)
{
  const GraftCpuCall *call = args->call;
  const Operand *x = &args->x, *weight = &args->weight;
  const GraftNode *node = call->node;
  gint64 rows = MIN(TILE, x->lines - row), columns = MIN(TILE, weight->lines - column);
  float counts[TILE][TILE], sums[TILE][TILE] = {0}, bias[TILE] = {0}, addend[TILE] = {0};

  for (gint64 first = 0; first < x->depth; first += GRAFT_INT8_GROUP) {
    const float *down = x->steps + first / GRAFT_INT8_GROUP * x->lines + row;
    const float *across = weight->steps + first / GRAFT_INT8_GROUP * weight->lines + column;

    graft_onednn_multiply(rows, columns, MIN(GRAFT_INT8_GROUP, x->depth - first), 1,
                          x->codes + row * x->depth + first, x->depth, FALSE,
                          weight->codes + column * x->depth + first, x->depth, TRUE, counts[0],
                          TILE, FALSE);
    for (gint64 i = 0; i < rows; i++)
      for (gint64 j = 0; j < columns; j++)
        sums[i][j] = fmaf(counts[i][j], down[i] * across[j], sums[i][j]);
  }

  read_values((Matrix){node->in[MATMUL_BIAS], call->in[MATMUL_BIAS], weight->lines}, 0, column,
              columns, bias);
  for (gint64 i = 0; i < rows; i++) {
    float *y = call->result + (row + i) * graft_pitch_as(node->result, weight->lines) + column;

    read_values((Matrix){node->in[MATMUL_ADDEND], call->in[MATMUL_ADDEND], weight->lines}, row + i,
                column, columns, addend);
    for (gint64 j = 0; j < columns; j++)
      y[j] = fmaf(node->params.matmul.scale, sums[i][j], addend[j] + bias[j]);
  }
}

static void
multiply_tiles(const void *data, gint64 begin, gint64 end, int thread)
{
  const Matmul *args = data;
  gint64 across = graft_divide_up(args->weight.lines, TILE);

  for (gint64 tile = begin; tile < end; tile++)
    multiply_tile(args, tile / across * TILE, tile % across * TILE);
}

/* Takes room for the codes and the steps from @scratch, and fills it. */
static void
quantise(const GraftCpuCall *call, Operand *operand, float **scratch)
{
  operand->values = call->node->params.matmul.k;
  operand->depth = depth_of(call->node);
  operand->codes = *scratch;
  operand->steps = operand->codes + operand->lines * operand->depth;
  *scratch = operand->steps + operand->lines * graft_divide_up(operand->depth, GRAFT_INT8_GROUP);
  graft_thread_pool_run(call->pool, operand->lines, LINE_GRAIN, quantise_lines, operand);
}

static void
int8_matmul(const GraftCpuCall *call)
{
  const GraftNode *node = call->node;
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gboolean by_rows = node->params.matmul.transpose_b;
  Matmul args = {
    call,
    {{node->in[MATMUL_A], call->in[MATMUL_A], k}, m, TRUE, .is_weight = FALSE},
    {{node->in[MATMUL_B], call->in[MATMUL_B], by_rows ? k : n}, n, by_rows, .is_weight = TRUE},
  };
  float *scratch = call->scratch;

  quantise(call, &args.x, &scratch);
  quantise(call, &args.weight, &scratch);
  graft_thread_pool_run(call->pool, graft_divide_up(m, TILE) * graft_divide_up(n, TILE), 1,
                        multiply_tiles, &args);
}

const GraftCpuKernel graft_cpu_int8 = {int8_matmul, int8_scratch};
