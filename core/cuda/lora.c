/* The thin matmuls of a LoRA that is fused with its layer. */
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

/* Larger blocks leave fewer sums to be added up, so they grow for as long as they fill the GPU, and
 * until there are counters enough. */
static GraftGrid
cut_into_blocks(const GraftLaunchContext *ctx, Pass pass, GraftLoraArguments *a, gint64 chunks,
                gint64 columns)
{
  gint64 enough = (gint64) BLOCKS_EACH * ctx->backend->info.multiprocessors;

  for (a->down = a->across = 1;;) {
    GraftGrid grid = grid_of(a, chunks, columns);
    gboolean may_widen = a->across < pass.most_across && grid.y > 1,
             may_lengthen = a->down < pass.most_down && grid.z > 1,
             has_spare = grid.x * grid.y * grid.z >= 2 * enough;

    if (has_spare && may_widen && (a->across <= a->down || !may_lengthen))
      a->across *= 2;
    else if ((has_spare && may_lengthen) ||
             (grid.x * (grid.y + grid.z) > GRAFT_LORA_COUNTERS && grid.z > 1))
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

  a.row_sums = take_scratch(ctx, by_row);
  a.column_sums = take_scratch(ctx, by_column);
  ctx->extra.other += 2 * (double) (by_row + by_column);
  launch_typed(ctx, pass.kernel, a.x.type, grid, &a);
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
  launch(ctx, (Pass){"lora_down", FALSE, 1, G_MAXINT},
         (GraftLoraArguments){.y = output(ctx, RESULT), .factor = factor_of(ctx, LORA_DOWN_A)});
}

void
graft_cuda_lora_up_grad(GraftLaunchContext *ctx)
{
  launch(ctx, (Pass){"lora_up_grad", TRUE, GRAFT_LORA_MOST_TILES, GRAFT_LORA_MOST_TILES},
         (GraftLoraArguments){.h = input(ctx, LORA_UP_GRAD_H),
                              .y = output(ctx, LORA_UP_GRAD_DH),
                              .factor = factor_of(ctx, LORA_UP_GRAD_B),
                              .gradient = output(ctx, LORA_UP_GRAD_DB).address});
}

void
graft_cuda_lora_down_grad(GraftLaunchContext *ctx)
{
  launch(ctx, (Pass){"lora_down_grad", FALSE, G_MAXINT, 1},
         (GraftLoraArguments){
           .h = input(ctx, LORA_DOWN_GRAD_DH),
           .factor = graft_cuda_factor_stack(ctx->node->result, 0, ctx->node->params.lora.stack),
           .gradient = output(ctx, RESULT).address});
}
