/* Gives kernels their operands in the types that they take. A frozen weight that is not stored in
 * its working type is first copied to that, so how it is stored changes no bit. Most kernels know
 * fp32 only: their 16-bit operands are widened into scratch, and their results are narrowed. */
#include "cpu/kernel.h"
#include "graph/graph.h"

#define GRAIN (256L * GRAFT_LARGEST_BLOCK)  /* elements that a thread converts at a time */
#define DECODED (16L * GRAFT_LARGEST_BLOCK) /* of a quantised weight, at a time */

/* A node as its kernel sees it. */
typedef struct {
  GraftNode node;
  GraftTensor copies[GRAFT_N_OPERANDS];
  gint64 offsets[GRAFT_N_OPERANDS]; /* of the copies, in the scratch */
  gint64 floats;                    /* that they take in all */
} View;

static GraftTensor **
operand_of(GraftNode *node, int index)
{
  return index < GRAFT_MAX_INPUTS ? &node->in[index] : &node->out[index - GRAFT_MAX_INPUTS];
}

static gboolean
needs_copy(GraftCpuMethod method, const GraftNode *node, int index)
{
  const GraftTensor *tensor = graft_node_operand(node, index);

  if (tensor == NULL)
    return FALSE;

  GraftDataType type = graft_working_type(tensor);
  gboolean is_narrow = graft_type_size(type) < sizeof(float);
  if (tensor->role == GRAFT_ROLE_FROZEN)
    return graft_is_quantised(tensor) ||
           (is_narrow && tensor->type != type && !(method.rounds & IN(index)));
  return is_narrow && !method.is_native;
}

static void
view_node(View *view, GraftCpuMethod method, const GraftNode *node)
{
  view->node = *node;
  view->floats = 0;
  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    GraftTensor **operand = operand_of(&view->node, i), *copy = &view->copies[i];

    if (!needs_copy(method, node, i))
      continue;
    *copy = **operand;
    copy->type = copy->role == GRAFT_ROLE_FROZEN ? graft_working_type(copy) : GRAFT_F32;
    copy->scale = 1;
    copy->base = NULL;
    for (int piece = 1; piece < copy->pieces; piece++)
      copy->more[piece - 1] = (GraftStoredPiece){NULL, copy->type, 1};
    *operand = copy;
    view->offsets[i] = view->floats;
    view->floats += (gint64) (graft_align(graft_bytes(copy)) / sizeof(float));
  }
}

static gint64
whole_scratch(GraftCpuMethod method, const GraftNode *node, int threads)
{
  View view;

  view_node(&view, method, node);
  return view.floats +
         (method.kernel->scratch != NULL ? method.kernel->scratch(&view.node, threads) : 0);
}

/* Between an operand and its dense copy. */
typedef struct {
  GraftCpuConvert *convert;
  const GraftTensor *tensor;
  char *data;
  char *copy;
  gboolean is_result;
} Conversion;

static void
copy_weight(const void *data, gint64 first, gint64 end, int thread)
{
  const Conversion *args = data;
  GraftDataType type = graft_working_type(args->tensor);
  gint64 each = graft_elements(args->tensor) / args->tensor->pieces;
  float decoded[DECODED];

  for (gint64 count = 0; first < end; first += count) {
    GraftTensor piece = graft_piece(args->tensor, (int) (first / each));
    char *to = args->copy + graft_type_bytes(type, first);

    count = MIN(end - first, each - first % each);
    if (piece.type <= GRAFT_BF16 && piece.scale == 1) {
      args->convert(type, to, piece.type,
                    (const char *) piece.stored + graft_type_bytes(piece.type, first % each),
                    count);
    } else {
      count = MIN(count, DECODED);
      graft_weight_expand(&piece, first % each, count, decoded);
      args->convert(type, to, GRAFT_F32, decoded, count);
    }
  }
}

static void
copy_values(const void *data, gint64 first, gint64 end, int thread)
{
  const Conversion *args = data;
  const GraftTensor *tensor = args->tensor;
  gint64 pitch = graft_pitch(tensor), size = (gint64) graft_type_size(tensor->type),
         run = pitch > graft_channels(tensor) ? graft_channels(tensor) : end;

  for (gint64 count = 0; first < end; first += count) {
    char *at = args->data + (first / run * pitch + first % run) * size;
    char *copy = args->copy + first * sizeof(float);

    count = MIN(end - first, run - first % run);
    if (args->is_result)
      args->convert(tensor->type, at, GRAFT_F32, copy, count);
    else
      args->convert(GRAFT_F32, copy, tensor->type, at, count);
  }
}

static void
convert(const GraftCpuCall *call, Conversion args)
{
  gint64 count = graft_elements(args.tensor);

  graft_thread_pool_run(call->pool, count, call->pool != NULL ? GRAIN : count,
                        args.tensor->role == GRAFT_ROLE_FROZEN ? copy_weight : copy_values, &args);
}

static void
run_whole(GraftCpuMethod method, const GraftCpuCall *call)
{
  const GraftNode *node = call->node;
  GraftCpuCall inner = *call;
  View view;

  view_node(&view, method, node);
  inner.node = &view.node;
  inner.scratch += view.floats;
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    if (view.node.in[i] == node->in[i])
      continue;

    GraftTensor *tensor = &view.copies[i];
    char *copy = (char *) (call->scratch + view.offsets[i]);
    convert(call, (Conversion){method.convert, node->in[i], (char *) call->in[i], copy, FALSE});
    inner.in[i] = tensor->stored = copy;

    /* A stack keeps its pieces, so that it is summed in one order however it is stored. */
    for (int piece = 1; piece < tensor->pieces; piece++)
      tensor->more[piece - 1].stored = copy + piece * (graft_bytes(tensor) / tensor->pieces);
  }
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (view.node.out[i] != node->out[i])
      inner.out[i] = call->scratch + view.offsets[GRAFT_MAX_INPUTS + i];

  method.kernel->run(&inner);

  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (view.node.out[i] != node->out[i])
      convert(call, (Conversion){method.convert, node->out[i], (char *) call->out[i],
                                 (char *) inner.out[i], TRUE});
}

/* An operation that makes each row on its own is run a band of rows at a time, so that the copies
 * stay in cache. A band is one run of the kernel's loop, which therefore needs no thread pool. */

static gboolean
is_rowwise(GraftOp op)
{
  return op == GRAFT_OP_ACTIVATE || op == GRAFT_OP_ACTIVATE_GRAD || op == GRAFT_OP_GATE ||
         op == GRAFT_OP_GATE_GRAD || op == GRAFT_OP_LAYER_NORM || op == GRAFT_OP_LAYER_NORM_GRAD ||
         op == GRAFT_OP_ADD || op == GRAFT_OP_MODULATE || op == GRAFT_OP_ROTATE;
}

static gboolean
goes_in_bands(const GraftNode *node)
{
  if (!is_rowwise(node->op) || graft_type_size(node->result->type) == sizeof(float))
    return FALSE;
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (node->in[i] != NULL && node->in[i]->role == GRAFT_ROLE_FROZEN &&
        graft_rows(node->in[i]) > 1)
      return FALSE;
  return TRUE;
}

/* Each operand has as many rows as the result, or one for each equal run of those. */
typedef struct {
  GraftNode node;
  GraftTensor parts[GRAFT_N_OPERANDS];
} Band;

static void
cut_band(Band *band, const GraftNode *node, gint64 rows)
{
  band->node = *node;
  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    GraftTensor **operand = operand_of(&band->node, i);

    if (*operand == NULL || graft_rows(*operand) == 1)
      continue;
    band->parts[i] = **operand;
    band->parts[i].shape = GRAFT_SHAPE(graft_rows(*operand) == graft_rows(node->result) ? rows : 1,
                                       graft_channels(*operand));
    *operand = &band->parts[i];
  }
}

static gint64
band_scratch(GraftCpuMethod method, const GraftNode *node)
{
  Band band;

  cut_band(&band, node, MIN(rows_per_run(node->result), graft_rows(node->result)));
  return (gint64) (graft_align(whole_scratch(method, &band.node, 1) * sizeof(float)) /
                   sizeof(float));
}

/* The row of @operand that goes with @row of the result. Shortens @rows to those that share it, if
 * it is shared. */
static gint64
find_row(const GraftTensor *operand, const GraftTensor *result, gint64 row, gint64 *rows)
{
  gint64 run = graft_rows(result) / graft_rows(operand);
  GraftSeam seam = graft_seam_for(result, operand);

  if (run == 1)
    return row;

  gint64 shared = graft_seam_sample(seam, run, row);
  for (gint64 i = 1; i < *rows; i++)
    if (graft_seam_sample(seam, run, row + i) != shared)
      *rows = i;
  return shared;
}

typedef struct {
  GraftCpuMethod method;
  const GraftCpuCall *call;
  gint64 thread_scratch;
} Bands;

static void
run_bands(const void *data, gint64 row, gint64 end, int thread)
{
  const Bands *args = data;
  const GraftNode *node = args->call->node;
  Band band;

  for (gint64 rows = 0; row < end; row += rows) {
    GraftCpuCall call = {&band.node, .scratch = args->call->scratch + thread * args->thread_scratch,
                         .threads = 1};

    rows = MIN(end - row, rows_per_run(node->result));
    for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
      const GraftTensor *operand = graft_node_operand(node, i);

      if (operand == NULL)
        continue;

      gsize offset = graft_type_bytes(operand->type, find_row(operand, node->result, row, &rows) *
                                                       graft_pitch(operand));
      if (i < GRAFT_MAX_INPUTS)
        call.in[i] = (const char *) args->call->in[i] + offset;
      else
        call.out[i - GRAFT_MAX_INPUTS] =
          (float *) ((char *) args->call->out[i - GRAFT_MAX_INPUTS] + offset);
    }
    cut_band(&band, node, rows);
    run_whole(args->method, &call);
  }
}

gint64
graft_cpu_scratch(GraftCpuMethod method, const GraftNode *node, int threads)
{
  return goes_in_bands(node) ? threads * band_scratch(method, node)
                             : whole_scratch(method, node, threads);
}

void
graft_cpu_run(GraftCpuMethod method, const GraftCpuCall *call)
{
  const GraftTensor *result = call->node->result;

  if (goes_in_bands(call->node))
    graft_thread_pool_run(call->pool, graft_rows(result), 4 * rows_per_run(result), run_bands,
                          &(Bands){method, call, band_scratch(method, call->node)});
  else
    run_whole(method, call);
}
