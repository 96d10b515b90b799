/* Convolutions, as matmuls with unfolded pixels or, implicitly, in one kernel. */
#include "cuda/matmul.h"

#define ENOUGH_TILES 512 /* with these, a last wave that is partly empty costs little */

/* The windows of an image, a chunk of pixels at a time. */
typedef struct {
  GraftUnfoldArguments a;
  gint64 pixels, chunk;
} Unfolding;

/* There is a window of input @source for each pixel of @result. */
static Unfolding
plan_unfolding(GraftLaunchContext *ctx, int source, const GraftTensor *result,
               const GraftTensor *weight, gboolean taps_last)
{
  const GraftTensor *x = ctx->node->in[source];
  gint64 side = weight->shape.dims[2], width = side * side * graft_channels(x);
  gint64 pixels = graft_rows(result), chunks = graft_divide_up(pixels * width, ctx->settings.chunk);
  gint64 chunk = MIN(pixels, graft_round_up(graft_divide_up(pixels, chunks), 8));
  GraftUnfoldArguments a = {
    {0, graft_channels(x), graft_tokens(result)},
    input(ctx, source),
    scratch_view(ctx, x->type, chunk, width),
    pixels_of(x),
    pixels_of(result),
    .side = side,
    .stride = ctx->node->params.conv.stride,
    .padding = ctx->node->params.conv.padding,
    .backward = ctx->node->op == GRAFT_OP_CONV_INPUT_GRAD,
    .taps_last = taps_last,
  };

  a.windows.packed = a.source.packed;
  return (Unfolding){a, pixels, chunk};
}

/* Unfolds the next chunk, unless all are done. */
static gboolean
unfold_next(const GraftLaunchContext *ctx, Unfolding *unfolding)
{
  GraftUnfoldArguments *a = &unfolding->a;

  a->first += a->extent.rows;
  a->extent.rows = MIN(unfolding->chunk, unfolding->pixels - a->first);
  if (a->extent.rows == 0 || ctx->gpu == NULL)
    return FALSE;
  if (!a->source.packed || a->source.type == GRAFT_F32 || a->side != 3)
    launch_unfold(ctx, grid_of_packs(a->extent), a);
  else if (a->taps_last)
    launch_unfold_packed_taps_last(ctx, grid_of_packs(a->extent), a);
  else
    launch_unfold_packed(ctx, grid_of_packs(a->extent), a);
  return TRUE;
}

/* Frozen weights were made [out, taps, in] as they arrived. Trained ones are [out, in, taps]. */
static gboolean
has_taps_last(const GraftTensor *weight)
{
  return weight->role != GRAFT_ROLE_FROZEN;
}

/* Does nothing and says so, unless the weight is frozen, all comes in whole 16-bit packs, and the
 * GPU was not found to be faster the other way. SDXL's small layers have only 80 or 160 tiles, so
 * autotuning may also halve their height, which gives the same sums. */
static gboolean
convolve_implicitly(GraftLaunchContext *ctx, const GraftUnfoldArguments *unfold)
{
  GraftView x = unfold->source;
  GraftConvolveArguments a = {
    graft_cuda_tiled_result(ctx, graft_channels(ctx->node->result), ctx->node->params.conv.scale),
    *unfold, input(ctx, CONV_WEIGHT).address, GRAFT_TILE_SIDE};
  GraftGrid grid = grid_of_tiles(&a.result, GRAFT_TILE_SIDE);

  if (x.type == GRAFT_F32 || has_taps_last(ctx->node->in[CONV_WEIGHT]) ||
      (x.address | a.weight) % 16 != 0 ||
      (x.pitch | unfold->extent.channels | a.result.columns) % GRAFT_CUDA_PACK != 0)
    return FALSE;

  gboolean may_halve = ctx->settings.paths & GRAFT_PATH_IMPLICIT_CONV && grid.x < ENOUGH_TILES;
  GraftCudaPath path = CHOOSE_PATH(ctx, GRAFT_PATH_IMPLICIT_CONV,
                                   may_halve ? GRAFT_PATH_SHORT_CONV : 0, GRAFT_PATH_PLAIN);
  if (path == GRAFT_PATH_PLAIN)
    return FALSE;
  if (path == GRAFT_PATH_SHORT_CONV) {
    a.height /= 2;
    grid.x =
      graft_divide_up(a.result.rows, a.height) * graft_divide_up(a.result.columns, GRAFT_TILE_SIDE);
  }
  launch_typed(ctx, unfold->backward ? "convolve_grad" : "convolve", x.type, grid, &a);
  return TRUE;
}

static void
multiply_windows(GraftLaunchContext *ctx, Unfolding unfolding, GraftOperand weight)
{
  const GraftUnfoldArguments *a = &unfolding.a;
  gint64 channels = graft_channels(ctx->node->result);

  if (convolve_implicitly(ctx, a))
    return;

  gboolean started = graft_cuda_start_result(ctx, channels);
  while (unfold_next(ctx, &unfolding))
    multiply(ctx, (GraftGemm){a->extent.rows,
                              channels,
                              a->windows.pitch,
                              {.matrix = a->windows},
                              weight,
                              {.matrix = from_row(output(ctx, RESULT), a->first)},
                              ctx->node->params.conv.scale,
                              .accumulate = started});
}

void
graft_cuda_conv(GraftLaunchContext *ctx)
{
  const GraftTensor *weight = ctx->node->in[CONV_WEIGHT];
  Unfolding x = plan_unfolding(ctx, CONV_X, ctx->node->result, weight, has_taps_last(weight));

  multiply_windows(
    ctx, x,
    (GraftOperand){reshaped(ctx, input(ctx, CONV_WEIGHT), x.a.windows.pitch), .transposed = TRUE});
}

/* dx [pixels, in] = windows of dy [pixels, out × taps] · weight [out × taps, in] */
void
graft_cuda_conv_input_grad(GraftLaunchContext *ctx)
{
  const GraftTensor *weight = ctx->node->in[CONV_INPUT_GRAD_WEIGHT];
  gint64 in = weight->shape.dims[1], count = graft_elements(weight);
  GraftView matrix = reshaped(ctx, input(ctx, CONV_INPUT_GRAD_WEIGHT), in);

  if (has_taps_last(weight)) {
    GraftTapsArguments a = {matrix, scratch_view(ctx, matrix.type, count / in, in), count, in,
                            count / in / weight->shape.dims[0]};

    launch_put_taps_first(ctx, grid_of_threads(count), &a);
    matrix = a.to;
  }
  multiply_windows(ctx, plan_unfolding(ctx, CONV_INPUT_GRAD_DY, ctx->node->result, weight, TRUE),
                   (GraftOperand){.matrix = matrix});
}

/* dweight [out, in × taps] = dyᵀ [out, pixels] · windows of x [pixels, in × taps] */
void
graft_cuda_conv_weight_grad(GraftLaunchContext *ctx)
{
  Unfolding x = plan_unfolding(ctx, CONV_WEIGHT_GRAD_X, ctx->node->in[CONV_WEIGHT_GRAD_DY],
                               ctx->node->result, TRUE);
  GraftView dy = input(ctx, CONV_WEIGHT_GRAD_DY),
            dweight = reshaped(ctx, output(ctx, RESULT), x.a.windows.pitch);

  while (unfold_next(ctx, &x))
    multiply(ctx, (GraftGemm){dy.pitch,
                              dweight.pitch,
                              x.a.extent.rows,
                              {from_row(dy, x.a.first), .transposed = TRUE},
                              {.matrix = x.a.windows},
                              {.matrix = dweight},
                              ctx->node->params.conv.scale,
                              .accumulate = x.a.first > 0});
}
