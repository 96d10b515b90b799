#include "cuda/autotune.h"

#include "graph/operands.h"
#include "graph/ops.h"

#define REPEATS 8
#define ROUNDS 5 /* the best counts; the first also loads kernels and wakes the GPU */

/* A GPU needs microseconds for the probe. One that needs this long is being debugged or simulated,
 * and would take minutes over the real sizes. */
#define SLOW_PROBE_SECONDS 1e-3

typedef struct {
  gint64 side, channels;
} Image;

static const Image probe = {4, 32};

/* Layers of Stable Diffusion's UNet, and of a transformer at 1024 px. */
static const struct {
  GraftOp op;
  Image image;
} cases[GRAFT_N_AUTOTUNE_CASES] = {
  [GRAFT_AUTOTUNE_LARGE_CONV] = {GRAFT_OP_CONV, {64, 640}},
  [GRAFT_AUTOTUNE_LARGE_CONV_GRAD] = {GRAFT_OP_CONV_INPUT_GRAD, {64, 640}},
  [GRAFT_AUTOTUNE_SMALL_CONV] = {GRAFT_OP_CONV, {16, 1280}},
  [GRAFT_AUTOTUNE_SMALL_CONV_GRAD] = {GRAFT_OP_CONV_INPUT_GRAD, {16, 1280}},
  [GRAFT_AUTOTUNE_INT8] = {GRAFT_OP_MATMUL, {64, 3072}},
};

GraftCudaPath
graft_autotune_path(GraftAutotuneCase which)
{
  return which == GRAFT_AUTOTUNE_INT8 ? GRAFT_PATH_INT8 : GRAFT_PATH_IMPLICIT_CONV;
}

/* It keeps the image's shape, so a convolution's gradient has the same operands. */
static const GraftNode *
record(GraftGraph *graph, GraftOp op, Image image)
{
  gint64 width = image.channels, window = op == GRAFT_OP_MATMUL ? 1 : 3;
  GraftTensor *x =
    graft_graph_input(graph, "x", graph->precision, GRAFT_SHAPE(1, image.side, image.side, width));
  GraftTensor *weight =
    graft_graph_frozen(graph, graph->precision, GRAFT_SHAPE(width, width, window, window), NULL);

  graft_graph_begin_block(graph);

  GraftNode *node = graft_op_conv(x, weight, (GraftConvGeometry){1, window / 2, window / 2},
                                  (GraftEpilogue){.scale = 1})
                      ->producer;
  node->op = op;
  return node;
}

/* Lowers @best, if @node now runs faster on zeros. */
static gboolean
time_node(GraftBackend *backend, const GraftNode *node, int repeats, double *best, GError **error)
{
  gsize image = graft_align(graft_bytes(node->in[CONV_X])),
        operands = 2 * image + graft_align(graft_bytes(node->in[CONV_WEIGHT]));
  gsize size = operands + backend->scratch_size(backend, node);
  GraftDeviceAddress memory = {0};
  double seconds = 0;

  if (!backend->allocate(backend, size, &memory, error))
    return FALSE;

  GraftCall call = {
    node,
    {[CONV_X] = graft_address_plus(memory, image),
     [CONV_WEIGHT] = graft_address_plus(memory, 2 * image)},
    .result = memory,
    .scratch = graft_address_plus(memory, operands),
  };
  backend->clear(backend, memory, operands);

  gboolean timed = graft_cuda_time(backend, &call, repeats, &seconds, error);
  backend->release(backend, memory, size);
  *best = MIN(*best, seconds);
  return timed;
}

/* The two take turns, so that a change of the GPU's clock favours neither. */
static gboolean
time_both(GraftBackend *backend, GraftAutotuneCase which, GraftDataType precision, guint paths,
          gboolean probing, GraftAutotuneSeconds *seconds, GError **error)
{
  g_autoptr(GraftGraph) graph = graft_graph_new(precision);
  const GraftNode *node = record(graph, cases[which].op, probing ? probe : cases[which].image);

  *seconds = (GraftAutotuneSeconds){G_MAXDOUBLE, G_MAXDOUBLE};
  for (int turn = 0; turn < 2 * (probing ? 2 : ROUNDS); turn++) {
    gboolean own = turn % 2 == 0;

    graph->int8 = own;
    graft_cuda_backend_configure(
      backend,
      (GraftCudaSettings){own ? paths : paths & ~graft_autotune_path(which), GRAFT_CUDA_CHUNK, 0});
    if (!time_node(backend, node, probing ? 1 : REPEATS, own ? &seconds->own : &seconds->library,
                   error))
      return FALSE;
  }
  return TRUE;
}

gboolean
graft_autotune_measure(GraftBackend *backend, GraftAutotuneCase which, GraftDataType precision,
                       guint paths, GraftAutotuneSeconds *seconds, GError **error)
{
  if (!time_both(backend, which, precision, paths, TRUE, seconds, error))
    return FALSE;
  return MIN(seconds->own, seconds->library) > SLOW_PROBE_SECONDS ||
         time_both(backend, which, precision, paths, FALSE, seconds, error);
}
