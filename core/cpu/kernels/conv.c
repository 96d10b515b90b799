/* Convolutions as matmuls with unfolded patches, a few at a time. A patch lists channel, row,
 * column, as the weights do, so they are used where they lie. The common case, 3×3 with stride 1,
 * goes to winograd.c instead. */
#include "cpu/kernels/kernels.h"

#define PIXELS 128L  /* unfolded at a time */
#define CHANNELS 32L /* in one task of a gradient; tasks then never write to the same place */

typedef struct {
  const Call *call;
  gint64 rows, columns, channels;             /* of x */
  gint64 out_rows, out_columns, out_channels; /* of y */
  gint64 pixels;                              /* of y, in the whole batch */
  gint64 x_pitch, y_pitch;
  gint64 side, taps;
  gint64 thread_scratch;
  const float *bias;
} Conv;

static Conv
describe(const GraftNode *node)
{
  GraftConvOperands operands = graft_conv_operands(node);
  const GraftTensor *x = operands.x, *y = operands.y;
  gint64 side = operands.weight->shape.dims[2];
  gint64 unfolded =
    PIXELS * side * side * (node->op == GRAFT_OP_CONV ? graft_channels(x) : CHANNELS);

  return (Conv){
    .rows = x->shape.dims[1],
    .columns = x->shape.dims[2],
    .channels = graft_channels(x),
    .out_rows = y->shape.dims[1],
    .out_columns = y->shape.dims[2],
    .out_channels = graft_channels(y),
    .pixels = graft_rows(y),
    .x_pitch = graft_pitch(x),
    .y_pitch = graft_pitch(y),
    .side = side,
    .taps = side * side,
    .thread_scratch = MATMUL_SCRATCH + unfolded,
  };
}

/* Where in x the window of output @pixel has its @tap, or −1 in the padding. */
static inline gint64
locate_tap(const Conv *conv, gint64 pixel, gint64 tap)
{
  const GraftParams *params = &conv->call->node->params;
  gint64 sample = pixel / (conv->out_rows * conv->out_columns);
  gint64 row = pixel / conv->out_columns % conv->out_rows * params->conv.stride + tap / conv->side -
               params->conv.padding;
  gint64 column =
    pixel % conv->out_columns * params->conv.stride + tap % conv->side - params->conv.padding;

  if (row < 0 || row >= conv->rows || column < 0 || column >= conv->columns)
    return -1;
  return ((sample * conv->rows + row) * conv->columns + column) * conv->x_pitch;
}

/* patches [pixels, channels, taps], from the first @channels at @x */
static void
unfold(const Conv *conv, const float *x, gint64 channels, gint64 first, gint64 pixels,
       float *patches)
{
  for (gint64 pixel = first; pixel < first + pixels; pixel++, patches += channels * conv->taps) {
    for (gint64 tap = 0; tap < conv->taps; tap++) {
      gint64 at = locate_tap(conv, pixel, tap);

      for (gint64 c = 0; c < channels; c++)
        patches[c * conv->taps + tap] = at < 0 ? 0 : x[at + c];
    }
  }
}

/* The transpose of unfold(): adds each patch back onto the pixels that it came from. */
static void
fold(const Conv *conv, float *x, gint64 channels, gint64 first, gint64 pixels, const float *patches)
{
  for (gint64 pixel = first; pixel < first + pixels; pixel++, patches += channels * conv->taps) {
    for (gint64 tap = 0; tap < conv->taps; tap++) {
      gint64 at = locate_tap(conv, pixel, tap);

      for (gint64 c = 0; at >= 0 && c < channels; c++)
        x[at + c] += patches[c * conv->taps + tap];
    }
  }
}

static void
convolve_pixels(const void *data, gint64 begin, gint64 end, int thread)
{
  const Conv *conv = data;
  const Call *call = conv->call;
  Rows addend = rows_of(call, CONV_ADDEND);
  float *scratch = call->scratch + thread * conv->thread_scratch,
        *patches = scratch + MATMUL_SCRATCH;
  gint64 depth = conv->channels * conv->taps;

  unfold(conv, call->in[CONV_X], conv->channels, begin, end - begin, patches);
  multiply(&(Matmul){end - begin, conv->out_channels, depth, .a = patches, .a_stride = depth,
                     .b = stored_input(call, CONV_WEIGHT, depth), .transpose_b = TRUE,
                     .scale = call->node->params.conv.scale,
                     .addend = {row_at(addend, begin), addend.pitch}, .bias = conv->bias,
                     .c = call->result + begin * conv->y_pitch, .c_stride = conv->y_pitch},
           scratch);
}

static void
derive_input_channels(const void *data, gint64 begin, gint64 end, int thread)
{
  const Conv *conv = data;
  const Call *call = conv->call;
  const float *dy = call->in[CONV_INPUT_GRAD_DY];
  float *scratch = call->scratch + thread * conv->thread_scratch,
        *patches = scratch + MATMUL_SCRATCH;
  gint64 width = (end - begin) * conv->taps;
  Rows addend = rows_of(call, CONV_INPUT_GRAD_ADDEND);

  for (gint64 row = 0, rows = graft_rows(call->node->result); row < rows; row++)
    FOR_LANES (i, n, end - begin)
      store_n(call->result + row * conv->x_pitch + begin + i, n,
              load_or_zero(row_at(addend, row), begin + i, n));

  for (gint64 first = 0; first < conv->pixels; first += PIXELS) {
    gint64 pixels = MIN(PIXELS, conv->pixels - first);

    multiply(&(Matmul){pixels, width, conv->out_channels, .a = dy + first * conv->y_pitch,
                       .a_stride = conv->y_pitch,
                       .b = stored_at(
                         stored_input(call, CONV_INPUT_GRAD_WEIGHT, conv->channels * conv->taps), 0,
                         begin * conv->taps),
                       .scale = call->node->params.conv.scale, .c = patches, .c_stride = width},
             scratch);
    fold(conv, call->result + begin, end - begin, first, pixels, patches);
  }
}

static void
derive_weight_channels(const void *data, gint64 begin, gint64 end, int thread)
{
  const Conv *conv = data;
  const Call *call = conv->call;
  const float *dy = call->in[CONV_WEIGHT_GRAD_DY], *x = call->in[CONV_WEIGHT_GRAD_X];
  float *scratch = call->scratch + thread * conv->thread_scratch,
        *patches = scratch + MATMUL_SCRATCH;
  float *dweight = call->result + begin * conv->taps;
  gint64 width = (end - begin) * conv->taps;

  for (gint64 first = 0; first < conv->pixels; first += PIXELS) {
    gint64 pixels = MIN(PIXELS, conv->pixels - first);

    unfold(conv, x + begin, end - begin, first, pixels, patches);
    multiply(&(Matmul){conv->out_channels, width, pixels, .a = dy + first * conv->out_channels,
                       .a_stride = conv->out_channels, .transpose_a = TRUE,
                       .b = {patches, GRAFT_F32, width}, .scale = call->node->params.conv.scale,
                       .addend = {first > 0 ? dweight : NULL, conv->channels * conv->taps},
                       .c = dweight, .c_stride = conv->channels * conv->taps},
             scratch);
  }
}

static gboolean
suits_winograd(const GraftNode *node, const Conv *conv)
{
  return node->op != GRAFT_OP_CONV_WEIGHT_GRAD && conv->side == 3 &&

         node->params.conv.stride == 1 && node->params.conv.padding == 1 &&
         conv->rows == conv->out_rows && conv->columns == conv->out_columns;
}

static gint64
conv_scratch(const GraftNode *node, int threads)
{
  Conv conv = describe(node);

  if (suits_winograd(node, &conv))
    return winograd.scratch(node, threads);
  return threads * conv.thread_scratch + conv.out_channels;
}

static void
run_conv(const Call *call)
{
  Conv conv = describe(call->node);

  conv.call = call;
  if (suits_winograd(call->node, &conv)) {
    winograd.run(call);
  } else if (call->node->op == GRAFT_OP_CONV) {
    conv.bias = pack_vector(call->scratch + call->threads * conv.thread_scratch, call, CONV_BIAS);
    graft_thread_pool_run(call->pool, conv.pixels, PIXELS, convolve_pixels, &conv);
  } else if (call->node->op == GRAFT_OP_CONV_INPUT_GRAD) {
    graft_thread_pool_run(call->pool, conv.channels, CHANNELS, derive_input_channels, &conv);
  } else {
    graft_thread_pool_run(call->pool, conv.channels, CHANNELS, derive_weight_channels, &conv);
  }
}

const GraftCpuKernel ISA(conv) = {run_conv, conv_scratch};
const GraftCpuKernel ISA(conv_input_grad) = {run_conv, conv_scratch};
const GraftCpuKernel ISA(conv_weight_grad) = {run_conv, conv_scratch};
