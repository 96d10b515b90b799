/* Convolutions, as matmuls with unfolded pixels or, implicitly, in one kernel. Both ways reserve
 * the same scratch, so a plan and its forecast hold whichever is chosen. */
#include "cuda/matmul.h"

#define LARGE_TILES 64 /* fewer leave most of a GPU idle */

/* The windows of an image, a chunk of pixels at a time. */
typedef struct {
  GraftUnfoldArguments a;
  gint64 pixels, chunk;
} Unfolding;

/* There is a window of input @source for each pixel of @result. */
static Unfolding
plan_unfolding(GraftLaunchContext *job, int source, const GraftTensor *result,
               const GraftTensor *weight, gboolean taps_last)
{
  const GraftTensor *x = job->node->in[source];
  gint64 side = weight->shape.dims[2], width = side * side * graft_channels(x);
  gint64 pixels = graft_rows(result), chunks = graft_divide_up(pixels * width, job->settings.chunk);
  gint64 chunk = MIN(pixels, graft_round_up(graft_divide_up(pixels, chunks), 8));
  GraftUnfoldArguments a = {
    {0, graft_channels(x), graft_tokens(result)},
    input(job, source),
    carve_view(job, x->type, chunk, width),
    pixels_of(x),
    pixels_of(result),
    .side = side,
    .stride = job->node->params.conv.stride,
    .padding = job->node->params.conv.padding,
    .backward = job->node->op == GRAFT_OP_CONV_INPUT_GRAD,
    .taps_last = taps_last,
  };

  a.windows.packed = a.source.packed;
  return (Unfolding){a, pixels, chunk};
}

/* Unfolds the next chunk, unless all are done. */
static gboolean
unfold_next(const GraftLaunchContext *job, Unfolding *unfolding)
{
  GraftUnfoldArguments *a = &unfolding->a;

  a->first += a->extent.rows;
  a->extent.rows = MIN(unfolding->chunk, unfolding->pixels - a->first);
  if (a->extent.rows == 0 || job->gpu == NULL)
    return FALSE;
  if (a->source.packed && a->source.type != GRAFT_F32 && a->side == 3)
    launch_unfold_packed(job, grid_of_packs(a->extent), a);
  else
    launch_unfold(job, grid_of_packs(a->extent), a);
  return TRUE;
}

/* Frozen weights were made [out, taps, in] as they arrived. Trained ones are [out, in, taps]. */
static gboolean
has_taps_last(const GraftTensor *weight)
{
  return weight->role != GRAFT_ROLE_FROZEN;
}

static GraftAutotuneCase
autotune_case_of(gint64 tiles, gboolean backward)
{
  if (tiles >= LARGE_TILES)
    return backward ? GRAFT_AUTOTUNE_LARGE_CONV_GRAD : GRAFT_AUTOTUNE_LARGE_CONV;
  return backward ? GRAFT_AUTOTUNE_SMALL_CONV_GRAD : GRAFT_AUTOTUNE_SMALL_CONV;
}

/* Does nothing and says so, unless the weight is frozen, all comes in whole 16-bit packs, and the
 * GPU was not found to be faster the other way. */
static gboolean
convolve_implicitly(const GraftLaunchContext *job, const GraftUnfoldArguments *unfold)
{
  GraftView x = unfold->source;
  GraftConvolveArguments a = {
    graft_cuda_tiled_result(job, graft_channels(job->node->result), job->node->params.conv.scale),
    *unfold, input(job, CONV_WEIGHT).address};
  GraftGrid grid = grid_of_tiles(&a.result);

  if (!(job->settings.paths & GRAFT_PATH_IMPLICIT_CONV) ||
      job->settings.slower & 1U << autotune_case_of(grid.x, unfold->backward) ||
      x.type == GRAFT_F32 || has_taps_last(job->node->in[CONV_WEIGHT]) ||
      (x.address | a.weight) % 16 != 0 ||
      (x.pitch | unfold->extent.channels | a.result.columns) % GRAFT_CUDA_PACK != 0)
    return FALSE;
  if (x.type == GRAFT_F16)
    (unfold->backward ? launch_convolve_grad_fp16 : launch_convolve_fp16)(job, grid, &a);
  else
    (unfold->backward ? launch_convolve_grad_bf16 : launch_convolve_bf16)(job, grid, &a);
  return TRUE;
}

static void
multiply_windows(GraftLaunchContext *job, Unfolding unfolding, GraftOperand weight)
{
  const GraftUnfoldArguments *a = &unfolding.a;
  gint64 channels = graft_channels(job->node->result);

  if (convolve_implicitly(job, a))
    return;

  gboolean started = graft_cuda_start_result(job, channels);
  while (unfold_next(job, &unfolding))
    multiply(job, (GraftGemm){a->extent.rows,
                              channels,
                              a->windows.pitch,
                              {.matrix = a->windows},
                              weight,
                              {.matrix = from_row(output(job, RESULT), a->first)},
                              job->node->params.conv.scale,
                              .accumulate = started});
}

void
graft_cuda_conv(GraftLaunchContext *job)
{
  const GraftTensor *weight = job->node->in[CONV_WEIGHT];
  Unfolding x = plan_unfolding(job, CONV_X, job->node->result, weight, has_taps_last(weight));

  multiply_windows(
    job, x,
    (GraftOperand){reshaped(job, input(job, CONV_WEIGHT), x.a.windows.pitch), .transposed = TRUE});
}

/* dx [pixels, in] = windows of dy [pixels, out × taps] · weight [out × taps, in] */
void
graft_cuda_conv_input_grad(GraftLaunchContext *job)
{
  const GraftTensor *weight = job->node->in[CONV_INPUT_GRAD_WEIGHT];
  gint64 in = weight->shape.dims[1], count = graft_elements(weight);
  GraftView matrix = reshaped(job, input(job, CONV_INPUT_GRAD_WEIGHT), in);

  if (has_taps_last(weight)) {
    GraftTapsArguments a = {matrix, carve_view(job, matrix.type, count / in, in), count, in,
                            count / in / weight->shape.dims[0]};

    launch_put_taps_first(job, grid_of_threads(count), &a);
    matrix = a.to;
  }
  multiply_windows(job, plan_unfolding(job, CONV_INPUT_GRAD_DY, job->node->result, weight, TRUE),
                   (GraftOperand){.matrix = matrix});
}

/* dweight [out, in × taps] = dyᵀ [out, pixels] · windows of x [pixels, in × taps] */
void
graft_cuda_conv_weight_grad(GraftLaunchContext *job)
{
  Unfolding x = plan_unfolding(job, CONV_WEIGHT_GRAD_X, job->node->in[CONV_WEIGHT_GRAD_DY],
                               job->node->result, TRUE);
  GraftView dy = input(job, CONV_WEIGHT_GRAD_DY),
            dweight = reshaped(job, output(job, RESULT), x.a.windows.pitch);

  while (unfold_next(job, &x))
    multiply(job, (GraftGemm){dy.pitch,
                              dweight.pitch,
                              x.a.extent.rows,
                              {from_row(dy, x.a.first), .transposed = TRUE},
                              {.matrix = x.a.windows},
                              {.matrix = dweight},
                              job->node->params.conv.scale,
                              .accumulate = x.a.first > 0});
}
