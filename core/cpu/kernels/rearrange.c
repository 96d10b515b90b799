/* Operations that only move elements. */
#include "cpu/kernels/kernels.h"

/* Some columns of an operand, when that is cut into the node's rows. */
typedef struct {
  gint64 width, first;
  gint64 run, pitch; /* so many elements lie end to end, and so far from the next run */
} Columns;

/* A row may be a whole sample, so the threads share elements rather than rows. */
typedef struct {
  Stored from; /* its data are NULL for zeros */
  float *to;
  Columns source, result;
  gint64 width;
  gboolean adding;
} Move;

/* Where an element lies. Shortens @count to those that follow it directly. */
static gint64
locate(Columns columns, gint64 row, gint64 column, gint64 *count)
{
  gint64 index = row * columns.width + columns.first + column;

  *count = MIN(*count, columns.run - index % columns.run);
  return index / columns.run * columns.pitch + index % columns.run;
}

static void
move_elements(const void *data, gint64 begin, gint64 end, int thread)
{
  const Move *move = data;

  for (gint64 count = 0; begin < end; begin += count) {
    gint64 row = begin / move->width, column = begin % move->width;

    count = MIN(move->width - column, end - begin);

    float *to = move->to + locate(move->result, row, column, &count);
    if (move->from.data == NULL) {
      memset(to, 0, count * sizeof(float));
      continue;
    }

    Stored from = stored_at(move->from, 0, locate(move->source, row, column, &count));
    if (!move->adding)
      pack(to, 0, from, 1, count);
    FOR_LANES (i, n, move->adding ? count : 0)
      store_n(to + i, n, load_n(to + i, n) + load_n((const float *) from.data + i, n));
  }
}

static gint64
width_of(const Call *call, const GraftTensor *tensor)
{
  return graft_elements(tensor) / call->node->params.slice.rows;
}

static Columns
columns_of(const Call *call, const GraftTensor *tensor, gint64 first)
{
  gboolean is_dense = graft_pitch(tensor) == graft_channels(tensor);

  return (Columns){width_of(call, tensor), first,
                   is_dense ? graft_elements(tensor) : graft_channels(tensor), graft_pitch(tensor)};
}

/* Takes input @index from column @from on, to the result from column @to on, as far as both go. One
 * that is absent is all zeros. */
static void
move_columns(const Call *call, int index, gint64 from, gint64 to, gboolean adding)
{
  const GraftTensor *y = call->node->result,
                    *x = call->node->in[index] != NULL ? call->node->in[index] : y;
  Move move = {{call->in[index], x->type, 0},
               call->result,
               columns_of(call, x, from),
               columns_of(call, y, to),
               MIN(width_of(call, x) - from, width_of(call, y) - to),
               adding};

  graft_thread_pool_run(call->pool, call->node->params.slice.rows * move.width, STREAM_GRAIN,
                        move_elements, &move);
}

static void
run_concat(const Call *call)
{
  move_columns(call, CONCAT_A, 0, 0, FALSE);
  move_columns(call, CONCAT_B, 0, width_of(call, call->node->in[CONCAT_A]), FALSE);
}

static void
run_slice(const Call *call)
{
  move_columns(call, SLICE_X, call->node->params.slice.first, 0, FALSE);
}

static void
run_slice_grad(const Call *call)
{
  if (call->in[SLICE_GRAD_ADDEND] != call->result)
    move_columns(call, SLICE_GRAD_ADDEND, 0, 0, FALSE);
  move_columns(call, SLICE_GRAD_DY, 0, call->node->params.slice.first, TRUE);
}

static void
run_patch(const Call *call)
{
  gboolean backward = call->node->op == GRAFT_OP_UNPATCH,
           pixels_first = call->node->params.pixels_first;
  const GraftTensor *pixels = backward ? call->node->result : call->node->in[PATCH_X];
  gint64 columns = pixels->shape.dims[2], channels = graft_channels(pixels);
  const float *from = call->in[PATCH_X];

  for (gint64 pixel = 0, count = graft_rows(pixels); pixel < count; pixel++) {
    gint64 row = pixel / columns, column = pixel % columns, corner = row % 2 * 2 + column % 2;
    gint64 patch = (row / 2 * (columns / 2) + column / 2) * 4 * channels;

    for (gint64 c = 0; c < channels; c++) {
      gint64 plain = pixel * channels + c;
      gint64 patched = patch + (pixels_first ? corner * channels + c : 4 * c + corner);

      call->result[backward ? plain : patched] = from[backward ? patched : plain];
    }
  }
}

/* Its operands come in their own type. */
static void
run_index_copy(const Call *call)
{
  const GraftTensor *x = call->node->in[INDEX_COPY_X];
  const gint32 *indices = call->in[INDEX_COPY_INDICES];
  gsize size = graft_type_bytes(x->type, graft_channels(x));

  for (gint64 row = 0; row < graft_rows(x); row++)
    memcpy((char *) call->result +
             CLAMP(indices[row], 0, graft_rows(call->node->result) - 1) * size,
           (const char *) call->in[INDEX_COPY_X] + row * size, size);
}

const GraftCpuKernel ISA(index_copy) = {run_index_copy, NULL};
const GraftCpuKernel ISA(concat) = {run_concat, NULL};
const GraftCpuKernel ISA(slice) = {run_slice, NULL};
const GraftCpuKernel ISA(slice_grad) = {run_slice_grad, NULL};
const GraftCpuKernel ISA(patch) = {run_patch, NULL};
