/* Matmuls in 8 bits, as graph/int8.h defines them, so that a GPU has something to be compared
 * with. The codes are kept in fp32, where short sums of them are exact: this is no faster than
 * fp32. */
#include "graph/int8.h"
#include "cpu/kernel.h"
#include "cpu/onednn.h"
#include "graph/int8-rows.h"

#define TILE_ROWS 32 /* of the result, that a thread takes at a time */
#define TILE_COLUMNS GRAFT_INT8_LONGEST_SPAN
#define EXACT_DEPTH 1024 /* products of two codes whose sum stays below 2²⁴ */
#define ROW_GRAIN 16

/* A matrix, and its rows once they are quantised. */
typedef struct {
  const GraftTensor *tensor;
  const char *data;
  gint64 rows, columns;
  float *codes, *steps; /* [rows, depth] and [rows] */
} Operand;

typedef struct {
  const GraftCpuCall *call;
  gboolean backward;
  Operand x, weight;
} Matmul;

static gint64
int8_scratch(const GraftNode *node, int threads)
{
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  return (m + graft_int8_depth(n)) * (graft_int8_depth(k) + 1) + k;
}

/* An absent matrix leaves @values alone. */
static void
read_values(const Operand *matrix, gint64 row, gint64 column, gint64 count, float *values)
{
  const GraftTensor *tensor = matrix->tensor;

  if (tensor == NULL)
    return;
  if (tensor->pieces > 1)
    graft_weight_expand(tensor, row * matrix->columns + column, count, values);
  else
    graft_type_expand(tensor->type, 1, matrix->data,
                      row * graft_pitch_as(tensor, matrix->columns) + column, count, values);
}

/* With @factors for its columns, a row is not rotated. */
static void
quantise_row(const Operand *operand, gint64 row, const float *factors, int divisor)
{
  gint64 columns = operand->columns, depth = graft_int8_depth(columns);
  float *values = operand->codes + row * depth;

  read_values(operand, row, 0, columns, values);
  memset(values + columns, 0, (depth - columns) * sizeof(float));
  for (gint64 i = 0; factors != NULL && i < columns; i++)
    values[i] *= factors[i];
  if (factors == NULL)
    graft_int8_rotate(values, columns);
  operand->steps[row] = graft_int8_round(values, columns, divisor);
}

static void
quantise_weight(const void *data, gint64 begin, gint64 end, int thread)
{
  const Operand *weight = &((const Matmul *) data)->weight;

  for (gint64 row = begin; row < end; row++)
    quantise_row(weight, row, NULL, graft_int8_span(weight->columns));
}

static void
quantise_x(const void *data, gint64 begin, gint64 end, int thread)
{
  const Matmul *args = data;

  for (gint64 row = begin; row < end; row++)
    quantise_row(&args->x, row, args->backward ? args->weight.steps : NULL, 1);
}

static void
sum_codes(const Matmul *args, GraftCorner at, gint64 rows, gint64 columns,
          float sums[TILE_ROWS][TILE_COLUMNS])
{
  gint64 k = args->x.columns, depth = graft_int8_depth(k),
         pitch = graft_int8_depth(args->weight.columns);
  double exact[TILE_ROWS][TILE_COLUMNS] = {0};

  for (gint64 first = 0; first < depth; first += EXACT_DEPTH) {
    graft_onednn_multiply(rows, columns, MIN(EXACT_DEPTH, (args->backward ? k : depth) - first), 1,
                          args->x.codes + at.row * depth + first, depth, FALSE,
                          args->weight.codes + (args->backward ? first * pitch + at.channel
                                                               : at.channel * pitch + first),
                          pitch, !args->backward, sums[0], TILE_COLUMNS, FALSE);
    for (gint64 i = 0; i < rows; i++)
      for (gint64 j = 0; j < columns; j++)
        exact[i][j] += sums[i][j];
  }
  for (gint64 i = 0; i < rows; i++)
    for (gint64 j = 0; j < columns; j++)
      sums[i][j] = (float) exact[i][j];
}

static void
multiply_tile(const Matmul *args, GraftCorner at)
{
  const GraftCpuCall *call = args->call;
  const GraftNode *node = call->node;
  gint64 n = node->params.matmul.n, rows = MIN(TILE_ROWS, args->x.rows - at.row),
         columns = MIN(TILE_COLUMNS, n - at.channel);
  int span = graft_int8_span(n);
  float sums[TILE_ROWS][TILE_COLUMNS], bias[TILE_COLUMNS] = {0}, addend[TILE_COLUMNS] = {0};

  sum_codes(args, at, rows, columns, sums);
  read_values(&(Operand){node->in[MATMUL_BIAS], call->in[MATMUL_BIAS], .columns = n}, 0, at.channel,
              columns, bias);
  for (gint64 i = 0; i < rows; i++) {
    float *y = call->result + (at.row + i) * graft_pitch_as(node->result, n) + at.channel;
    float step = node->params.matmul.scale * args->x.steps[at.row + i];

    for (gint64 j = 0; j < columns; j++)
      sums[i][j] *= args->backward ? step : step * args->weight.steps[at.channel + j];
    for (gint64 j = 0; args->backward && j < columns; j += span)
      graft_int8_rotate(&sums[i][j], span);
    read_values(&(Operand){node->in[MATMUL_ADDEND], call->in[MATMUL_ADDEND], .columns = n},
                at.row + i, at.channel, columns, addend);
    for (gint64 j = 0; j < columns; j++)
      y[j] = sums[i][j] + (addend[j] + bias[j]);
  }
}

static void
multiply_tiles(const void *data, gint64 begin, gint64 end, int thread)
{
  const Matmul *args = data;
  gint64 down = graft_divide_up(args->x.rows, TILE_ROWS);

  for (gint64 tile = begin; tile < end; tile++)
    multiply_tile(args, (GraftCorner){tile % down * TILE_ROWS, tile / down * TILE_COLUMNS});
}

/* Takes room for the codes and the steps from @scratch. */
static Operand
describe(const GraftCpuCall *call, int index, gint64 rows, gint64 columns, float **scratch)
{
  Operand operand = {call->node->in[index],
                     call->in[index],
                     rows,
                     columns,
                     *scratch,
                     *scratch + rows * graft_int8_depth(columns)};

  *scratch = operand.steps + rows;
  return operand;
}

static void
int8_matmul(const GraftCpuCall *call)
{
  const GraftParams *params = &call->node->params;
  gint64 m = params->matmul.m, n = params->matmul.n, k = params->matmul.k;
  Matmul args = {call, .backward = !params->matmul.transpose_b};
  float *scratch = call->scratch;

  args.x = describe(call, MATMUL_A, m, k, &scratch);
  args.weight = describe(call, MATMUL_B, args.backward ? k : n, args.backward ? n : k, &scratch);
  graft_thread_pool_run(call->pool, args.weight.rows, ROW_GRAIN, quantise_weight, &args);
  graft_thread_pool_run(call->pool, m, ROW_GRAIN, quantise_x, &args);
  graft_thread_pool_run(call->pool,
                        graft_divide_up(m, TILE_ROWS) * graft_divide_up(n, TILE_COLUMNS), 1,
                        multiply_tiles, &args);
}

const GraftCpuKernel graft_cpu_int8 = {int8_matmul, int8_scratch};
