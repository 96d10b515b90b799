#include "cuda/rates.h"

#include "cuda/gpu.h"
#include "cuda/stopwatch.h"
#include "graph/ops.h"
#include "plan/timing.h"

/* A GPU needs microseconds for the probe. One that needs this long is being debugged or simulated,
 * and would take minutes over the real sizes. */
#define SLOW_PROBE_SECONDS 1e-3

/* Layers of a transformer and of a UNet at 1024 px. None needs more than 200 MiB, but for cuDNN. */
#define TOKENS 4096
#define WIDTH 3072
#define HEADS 12
#define HEAD_SIZE 128L
#define CONV_SIDE 64
#define CONV_WIDTH 640

const char *
graft_rate_name(int index)
{
  static const char *const names[GRAFT_N_MEASURED_RATES] = {
    "matmul",         "int8-matmul",         "conv",  "attention", "attention-grad",
    "int8-attention", "int8-attention-grad", "memory"};
  return names[index];
}

static GraftTensor *
activations(GraftGraph *graph, GraftShape shape)
{
  GraftTensor *x = graft_graph_input(graph, "x", graph->precision, shape);

  x->needs_gradient = TRUE;
  return x;
}

static const GraftNode *
record_matmul(GraftGraph *graph)
{
  GraftTensor *weight =
    graft_graph_frozen(graph, graph->precision, GRAFT_SHAPE(WIDTH, WIDTH), NULL);

  graft_graph_begin_block(graph);
  return graft_op_linear(activations(graph, GRAFT_SHAPE(1, TOKENS, WIDTH)), weight,
                         (GraftEpilogue){.scale = 1})
    ->producer;
}

static const GraftNode *
record_conv(GraftGraph *graph)
{
  GraftTensor *x = activations(graph, GRAFT_SHAPE(1, CONV_SIDE, CONV_SIDE, CONV_WIDTH));
  GraftTensor *weight =
    graft_graph_frozen(graph, graph->precision, GRAFT_SHAPE(CONV_WIDTH, CONV_WIDTH, 3, 3), NULL);

  return graft_op_conv(x, weight, (GraftConvGeometry){1, 1, 1}, (GraftEpilogue){.scale = 1})
    ->producer;
}

static const GraftNode *
record_attention(GraftGraph *graph, gboolean backward)
{
  GraftShape shape = GRAFT_SHAPE(1, TOKENS, HEADS * HEAD_SIZE);
  GraftTensor *y = graft_op_attention(activations(graph, shape), activations(graph, shape),
                                      activations(graph, shape), HEADS, (GraftAttentionMask){0});

  if (backward)
    graft_graph_derive(y, activations(graph, shape));
  return graph->nodes->pdata[graph->nodes->len - 1];
}

/* The sum's operands are larger than most GPUs' caches. */
static const GraftNode *
record_sum(GraftGraph *graph, gint64 bytes)
{
  GraftShape shape =
    GRAFT_SHAPE(1, bytes / 1024 / (gint64) graft_type_size(graph->precision), 1024);
  return graft_op_add(activations(graph, shape), activations(graph, shape))->producer;
}

static const GraftNode *
record(GraftGraph *graph, int index)
{
  graph->int8 = index == GRAFT_RATE_INT8_MATMUL;
  graph->int8_attention =
    index == GRAFT_RATE_INT8_ATTENTION || index == GRAFT_RATE_INT8_ATTENTION_GRAD;
  if (index == GRAFT_RATE_MATMUL || index == GRAFT_RATE_INT8_MATMUL)
    return record_matmul(graph);
  if (index == GRAFT_RATE_CONV)
    return record_conv(graph);
  if (index == GRAFT_N_RATES)
    return record_sum(graph, 64 * GRAFT_MIB);
  return record_attention(graph, index == GRAFT_RATE_ATTENTION_GRAD ||
                                   index == GRAFT_RATE_INT8_ATTENTION_GRAD);
}

static gboolean
time_fastest(GraftStopwatch *stopwatch, const GraftNode *node, double *least, GError **error)
{
  GraftCudaPath usual = 0;
  double seconds[GRAFT_N_PATHS + 1];

  if (!graft_stopwatch_time(
        stopwatch, node, graft_cuda_candidates(stopwatch->backend, node, &usual), seconds, error))
    return FALSE;
  *least = seconds[0];
  for (int i = 1; i <= GRAFT_N_PATHS; i++)
    *least = MIN(*least, seconds[i]);
  return TRUE;
}

gboolean
graft_rates_measure(GraftBackend *backend, GraftDataType precision,
                    double rates[GRAFT_N_MEASURED_RATES], GError **error)
{
  g_auto(GraftStopwatch) stopwatch = {.backend = backend};
  g_autoptr(GraftGraph) probe = graft_graph_new(precision);
  guint paths = ((const GraftCudaBackend *) backend)->settings.paths;
  double seconds = 0;

  memset(rates, 0, GRAFT_N_MEASURED_RATES * sizeof *rates);
  if (!time_fastest(&stopwatch, record_sum(probe, 4096), &seconds, error))
    return FALSE;
  if (seconds > SLOW_PROBE_SECONDS)
    return TRUE;

  for (int i = 0; i < GRAFT_N_MEASURED_RATES; i++) {
    g_autoptr(GraftGraph) graph = graft_graph_new(precision);
    const GraftNode *node = record(graph, i);

    if ((graph->int8 && !(paths & GRAFT_PATH_INT8)) ||
        (graph->int8_attention && !(paths & GRAFT_PATH_INT8_ATTENTION)))
      continue;
    if (!time_fastest(&stopwatch, node, &seconds, error))
      return FALSE;
    rates[i] = (i < GRAFT_N_RATES ? graft_node_flops(node) : graft_node_bytes(node)) / seconds;
  }
  return TRUE;
}
