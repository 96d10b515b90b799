/* The thin matmuls of a LoRA that is fused with its layer, by our own kernels or by cuBLAS. Ours
 * read a large operand only once, and cuBLAS can be quicker over a small one. */
#include "cuda/matmul.h"

#define BLOCKS_EACH 2 /* that a multiprocessor runs at once */

typedef struct {
  const char *kernel;
  gboolean is_of_b;
  int most_down, most_across; /* tiles of a block */
} Pass;

static GraftGrid
grid_of(const GraftLoraArguments *a, gint64 chunks, gint64 columns)
{
  return (GraftGrid){chunks, graft_divide_up(columns, (gint64) a->across * GRAFT_LORA_TILE),
                     graft_divide_up(a->rows, (gint64) a->down * GRAFT_LORA_TILE)};
}

/* Larger blocks leave fewer sums to be added up, so they grow until the GPU runs all at once. */
static GraftGrid
cut_into_blocks(const GraftLaunchContext *ctx, Pass pass, GraftLoraArguments *a, gint64 chunks,
                gint64 columns)
{
  gint64 at_once = (gint64) BLOCKS_EACH * ctx->backend->info.multiprocessors;

  for (a->down = a->across = 1;;) {
    GraftGrid grid = grid_of(a, chunks, columns);
    gboolean may_widen = a->across < pass.most_across && grid.y > 1,
             may_lengthen = a->down < pass.most_down && grid.z > 1,
             has_spare = grid.x * grid.y * grid.z > at_once;

    if (has_spare && may_widen && (a->across <= a->down || !may_lengthen))
      a->across *= 2;
    else if (has_spare && may_lengthen)
      a->down *= 2;
    else
      return grid;
  }
}

static void
launch(GraftLaunchContext *ctx, Pass pass, GraftLoraArguments a)
{
  const GraftFactorStack *factor = &a.factor;
  gint64 ranks = pass.is_of_b ? factor->columns : (gint64) factor->count * factor->rows,
         columns = pass.is_of_b ? factor->rows : factor->columns;
  gboolean has_y = ctx->node->op != GRAFT_OP_LORA_DOWN_GRAD,
           has_gradient = !has_y || ctx->node->out[LORA_UP_GRAD_DB] != NULL;

  a.x = input(ctx, LORA_DOWN_X);
  a.rows = graft_rows(ctx->node->in[LORA_DOWN_X]);
  a.width = MIN(ranks, GRAFT_LORA_RANKS);
  a.scale = ctx->node->params.lora.scale;

  GraftGrid grid = cut_into_blocks(
    ctx, pass, &a, graft_divide_up(ranks, GRAFT_LORA_RANKS) * (pass.is_of_b ? factor->count : 1),
    columns);
  gsize line = grid.x * a.width * sizeof(float), by_row = has_y ? line * grid.y * a.rows : 0,
        by_column = has_gradient ? line * grid.z * columns : 0;

  a.strips = grid.y;
  a.bands = grid.z;
  a.is_of_b = pass.is_of_b;
  a.row_sums = take_scratch(ctx, by_row);
  a.column_sums = take_scratch(ctx, by_column);
  ctx->extra.other += 2 * (double) (by_row + by_column);
  launch_typed(ctx, pass.kernel, a.x.type, grid, &a);

  gint64 lines = (has_y ? a.rows : 0) + (has_gradient ? columns : 0);
  launch_lora_add_parts(ctx, (GraftGrid){grid.x, grid_of_threads(lines * a.width / 4).x, 1}, &a);
}

static gboolean
takes_cublas(GraftLaunchContext *ctx)
{
  return CHOOSE_PATH(ctx, GRAFT_PATH_FUSED_LORA, GRAFT_PATH_PLAIN) == GRAFT_PATH_PLAIN;
}

/* Each matrix of a @stack, for a matmul of one batch. */
static GraftOperand
each_matrix(const GraftLaunchContext *ctx, GraftFactorStack stack, GraftDataType type,
            gboolean transposed)
{
  return (GraftOperand){view_of(ctx, stack.address, type, stack.columns), transposed, stack.stride};
}

/* c [m, n] = a [m, k] · b [k, n] for each LoRA of the stack. A gradient, which is in fp32, is added
 * to. Any other result takes the LoRA's scale. */
static void
multiply_each(const GraftLaunchContext *ctx, gint64 m, gint64 n, gint64 k, GraftOperand a,
              GraftOperand b, GraftOperand c)
{
  const GraftParams *params = &ctx->node->params;
  gboolean is_gradient = c.matrix.type == GRAFT_F32;

  multiply(ctx, (GraftGemm){m, n, k, a, b, c, is_gradient ? 1 : params->lora.scale, is_gradient,
                            params->lora.stack.count});
}

static GraftFactorStack
factor_of(const GraftLaunchContext *ctx, int index)
{
  return graft_cuda_factor_stack(ctx->node->in[index], ctx->call->in[index].value,
                                 ctx->node->params.lora.stack);
}

void
graft_cuda_lora_down(GraftLaunchContext *ctx)
{
  GraftFactorStack a = factor_of(ctx, LORA_DOWN_A);
  GraftView x = input(ctx, LORA_DOWN_X), h = output(ctx, RESULT);

  if (takes_cublas(ctx))
    multiply_each(ctx, graft_rows(ctx->node->result), a.rows, a.columns,
                  (GraftOperand){.matrix = x}, each_matrix(ctx, a, x.type, TRUE),
                  (GraftOperand){h, .stride = a.rows});
  else
    launch(ctx, (Pass){"lora_down", FALSE, 1, G_MAXINT}, (GraftLoraArguments){.y = h, .factor = a});
}

void
graft_cuda_lora_up_grad(GraftLaunchContext *ctx)
{
  GraftFactorStack b = factor_of(ctx, LORA_UP_GRAD_B), db = b;
  GraftView dy = input(ctx, LORA_UP_GRAD_DY), h = input(ctx, LORA_UP_GRAD_H),
            dh = output(ctx, LORA_UP_GRAD_DH);
  gint64 rows = graft_rows(ctx->node->in[LORA_UP_GRAD_DY]);

  db.address = output(ctx, LORA_UP_GRAD_DB).address;
  if (!takes_cublas(ctx)) {
    launch(ctx, (Pass){"lora_up_grad", TRUE, GRAFT_LORA_MOST_TILES, GRAFT_LORA_MOST_TILES},
           (GraftLoraArguments){.h = h, .y = dh, .factor = b, .gradient = db.address});
    return;
  }
  multiply_each(ctx, rows, b.columns, b.rows, (GraftOperand){dy, .stride = b.rows},
                each_matrix(ctx, b, dy.type, FALSE), (GraftOperand){dh, .stride = b.columns});
  if (ctx->node->out[LORA_UP_GRAD_DB] == NULL)
    return;
  multiply_each(ctx, b.rows, b.columns, rows, (GraftOperand){dy, TRUE, b.rows},
                (GraftOperand){h, .stride = b.columns}, each_matrix(ctx, db, GRAFT_F32, FALSE));
  ctx->extra.other += (double) graft_bytes(ctx->node->in[LORA_UP_GRAD_DY]);
}

void
graft_cuda_lora_down_grad(GraftLaunchContext *ctx)
{
  GraftFactorStack da = graft_cuda_factor_stack(ctx->node->result, output(ctx, RESULT).address,
                                                ctx->node->params.lora.stack);
  GraftView dh = input(ctx, LORA_DOWN_GRAD_DH);

  if (takes_cublas(ctx))
    multiply_each(ctx, da.rows, da.columns, graft_rows(ctx->node->in[LORA_DOWN_GRAD_X]),
                  (GraftOperand){dh, TRUE, da.rows},
                  (GraftOperand){.matrix = input(ctx, LORA_DOWN_GRAD_X)},
                  each_matrix(ctx, da, GRAFT_F32, FALSE));
  else
    launch(ctx, (Pass){"lora_down_grad", FALSE, G_MAXINT, 1},
           (GraftLoraArguments){.h = dh, .factor = da, .gradient = da.address});
}
