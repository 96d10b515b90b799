/* Matmuls: the thread pool cuts the result into blocks, and oneDNN or panels.c multiplies each. */
#include "cpu/kernels/kernels.h"
#include "cpu/onednn.h"

#define PANEL 512L /* PANEL² floats of b are widened at a time */
G_STATIC_ASSERT((PANEL * PANEL) <= MATMUL_SCRATCH_FOR(PANEL));

/* Starts c as addend + bias. Returns whether there was either. */
static gboolean
start_result(const Matmul *p)
{
  if (p->bias == NULL && (p->addend.first == NULL || p->addend.first == p->c))
    return p->addend.first != NULL;

  for (gint64 row = 0; row < p->m; row++)
    FOR_LANES (i, n, p->n)
      store_n(p->c + row * p->c_stride + i, n,
              load_or_zero(row_at(p->addend, row), i, n) + load_or_zero(p->bias, i, n));
  return TRUE;
}

/* Where that was measured to be the faster: with AVX2, unless the matmul is thin. */
static gboolean
suits_panels(const Matmul *p)
{
  return LANES == 8 && !p->transpose_a && p->m >= 6 && p->n >= 64 && p->k >= 128;
}

void
multiply(const Matmul *p, float *scratch)
{
  if (suits_panels(p)) {
    multiply_in_panels(p, scratch);
    return;
  }

  gboolean started = start_result(p);

  if (p->b.type == GRAFT_F32 && (guintptr) p->b.data % sizeof(float) == 0) {
    graft_onednn_multiply(p->m, p->n, p->k, p->scale, p->a, p->a_stride, p->transpose_a, p->b.data,
                          p->b.stride, p->transpose_b, p->c, p->c_stride, started);
    return;
  }

  for (gint64 column = 0; column < p->n; column += PANEL) {
    for (gint64 depth = 0; depth < p->k; depth += PANEL) {
      gint64 n = MIN(PANEL, p->n - column), k = MIN(PANEL, p->k - depth);
      const float *a = p->a + depth * (p->transpose_a ? p->a_stride : 1);

      if (p->transpose_b)
        pack(scratch, k, stored_at(p->b, column, depth), n, k);
      else
        pack(scratch, n, stored_at(p->b, depth, column), k, n);
      graft_onednn_multiply(p->m, n, k, p->scale, a, p->a_stride, p->transpose_a, scratch,
                            p->transpose_b ? k : n, p->transpose_b, p->c + column, p->c_stride,
                            started || depth > 0);
    }
  }
}

typedef struct {
  Matmul all;
  gint64 block_m, block_n;
  float *scratch;
  gint64 thread_scratch;
} Args;

static void
multiply_part(const void *data, gint64 index, gint64 end, int thread)
{
  const Args *args = data;
  Matmul p = args->all;
  gint64 across = graft_divide_up(p.n, args->block_n);
  gint64 row = index / across * args->block_m, column = index % across * args->block_n;

  p.m = MIN(args->block_m, p.m - row);
  p.n = MIN(args->block_n, p.n - column);
  p.a += row * (p.transpose_a ? 1 : p.a_stride);
  p.b = p.transpose_b ? stored_at(p.b, column, 0) : stored_at(p.b, 0, column);
  p.c += row * p.c_stride + column;
  if (p.addend.first != NULL)
    p.addend.first += row * p.addend.pitch + column;
  if (p.bias != NULL)
    p.bias += column;
  multiply(&p, args->scratch + thread * args->thread_scratch);
}

/* Halves the longer side until every thread has a block. Square blocks repeat the least copying. */
static gint64
cut_into_blocks(Args *args, int threads)
{
  const Matmul *p = &args->all;
  gint64 down = 1, across = 1;

  while (down * across < threads && p->m * p->n * p->k / (down * across) >= WORTH_SHARING) {
    if (p->m / down >= p->n / across)
      down *= 2;
    else
      across *= 2;
  }
  args->block_m = graft_round_up(graft_divide_up(p->m, down), 8);
  args->block_n = graft_round_up(graft_divide_up(p->n, across), LINE);
  return graft_divide_up(p->m, args->block_m) * graft_divide_up(p->n, args->block_n);
}

static gint64
thread_scratch(const GraftNode *node)
{
  return MATMUL_SCRATCH_FOR(node->params.matmul.n);
}

static gint64
matmul_scratch(const GraftNode *node, int threads)
{
  return threads * thread_scratch(node) + node->params.matmul.n;
}

/* The pieces of a stacked weight give some columns each, or else some terms of every sum. */
static Matmul
take_piece(const Call *call, Matmul p, int piece)
{
  int count = MAX(call->node->in[MATMUL_B]->pieces, 1);

  p.b = stored_piece(call, MATMUL_B, piece, p.b.stride);
  if (p.transpose_b) {
    p.n /= count;
    p.c += piece * p.n;
    p.addend.first = p.addend.first != NULL ? p.addend.first + piece * p.n : NULL;
    p.bias = p.bias != NULL ? p.bias + piece * p.n : NULL;
  } else {
    p.k /= count;
    p.a += piece * p.k;
    p.addend = piece > 0 ? (Rows){p.c, p.c_stride} : p.addend;
    p.bias = piece > 0 ? NULL : p.bias;
  }
  return p;
}

static void
run_matmul(const Call *call)
{
  const GraftNode *node = call->node;
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gboolean transpose_a = node->params.matmul.transpose_a,
           transpose_b = node->params.matmul.transpose_b;
  Matmul all = {
    m,
    n,
    k,
    .a = call->in[MATMUL_A],
    .a_stride = graft_pitch_as(node->in[MATMUL_A], transpose_a ? m : k),
    .transpose_a = transpose_a,
    .b = stored_input(call, MATMUL_B, graft_pitch_as(node->in[MATMUL_B], transpose_b ? k : n)),
    .transpose_b = transpose_b,
    .scale = node->params.matmul.scale,
    .addend = {call->in[MATMUL_ADDEND], graft_pitch_as(node->in[MATMUL_ADDEND], n)},
    .bias = pack_vector(call->scratch + call->threads * thread_scratch(call->node), call, 3),
    .c = call->result,
    .c_stride = graft_pitch_as(node->result, n)};

  for (int piece = 0; piece < MAX(node->in[MATMUL_B]->pieces, 1); piece++) {
    Args args = {take_piece(call, all, piece), .scratch = call->scratch,
                 thread_scratch(call->node)};
    gint64 blocks = cut_into_blocks(&args, call->threads);

    if (graft_cpu_is_matvec(node))
      multiply_vector(&args.all, call->pool);
    else
      graft_thread_pool_run(call->pool, blocks, 1, multiply_part, &args);
  }
}

const GraftCpuKernel ISA(matmul) = {run_matmul, matmul_scratch};
