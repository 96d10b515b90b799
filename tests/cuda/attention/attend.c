/* attend PRECISION PATH computes attention on the first GPU for a test in Python. A request is a
 * Request, then q, k, v and, if it asks for gradients, dy in that precision, and then any mask of
 * keys in int32. The answer is y, and then dq, dk and dv. */
#include "cuda/cuda.h"
#include "graph/ops.h"
#include "plan/engine.h"

#include <stdio.h>

typedef struct {
  gint32 batch, queries, keys, heads, width, causal, masked, backward;
} Request;

static GraftTensor *
activations(GraftGraph *graph, const char *port, Request request, gint64 tokens)
{
  GraftTensor *x = graft_graph_input(graph, port, graph->precision,
                                     GRAFT_SHAPE(request.batch, tokens, request.width));

  x->needs_gradient = TRUE;
  return x;
}

static void
record(GraftGraph *graph, Request request)
{
  static const char *const gradients[] = {"dq", "dk", "dv"};
  GraftTensor *q = activations(graph, "q", request, request.queries);
  GraftTensor *k = activations(graph, "k", request, request.keys);
  GraftTensor *v = activations(graph, "v", request, request.keys);
  GraftTensor *dy = request.backward ? activations(graph, "dy", request, request.queries) : NULL;
  GraftAttentionMask mask = {.causal = request.causal};

  if (request.masked)
    mask.mask =
      graft_graph_input(graph, "mask", GRAFT_I32, GRAFT_SHAPE(request.batch, request.keys));

  GraftTensor *y = graft_op_attention(q, k, v, request.heads, mask);
  graft_graph_output(y, "y");
  if (dy == NULL)
    return;
  graft_graph_derive(y, dy);

  const GraftNode *last = graph->nodes->pdata[graph->nodes->len - 1];
  for (gsize i = 0; i < G_N_ELEMENTS(gradients); i++)
    graft_graph_output(last->out[i], gradients[i]);
}

/* The ports come in the order of their tensors. */
static void
answer(GraftBackend *gpu, GraftGraph *graph)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftPlan) plan = graft_plan_new(graph, gpu, (GraftPlanSettings){0}, &error);
  g_autoptr(GraftEngine) engine = graft_engine_new(gpu, 0);
  g_autoptr(GPtrArray) buffers = g_ptr_array_new_with_free_func(g_free);
  GraftPort ports[10] = {0};

  g_assert_no_error(error);
  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];
    void *bytes = tensor->port != NULL ? g_malloc(graft_bytes(tensor)) : NULL;

    if (bytes == NULL)
      continue;
    if (tensor->role == GRAFT_ROLE_INPUT)
      g_assert_cmpuint(fread(bytes, graft_bytes(tensor), 1, stdin), ==, 1);
    ports[buffers->len] = (GraftPort){tensor->port, bytes, bytes};
    g_ptr_array_add(buffers, bytes);
  }

  graft_engine_admit(engine, (GraftEntry){plan, GRAFT_MAIN_STAGE, .repeats = FALSE});
  if (graft_engine_start(engine, (GraftOffload){.budget = G_MAXSIZE}, NULL, &error) &&
      graft_engine_submit(engine, plan, ports, NULL, &error))
    graft_engine_wait(engine, &error);
  g_assert_no_error(error);

  for (const GraftPort *port = ports; port->name != NULL; port++) {
    const GraftTensor *tensor = graft_graph_find_port(graph, port->name);

    if (tensor->role != GRAFT_ROLE_INPUT)
      g_assert_cmpuint(fwrite(port->output, graft_bytes(tensor), 1, stdout), ==, 1);
  }
  g_assert_cmpint(fflush(stdout), ==, 0);
}

int
main(int argc, char **argv)
{
  g_assert_cmpint(argc, ==, 3);

  GraftCudaPath path = graft_cuda_path_named(argv[2]);
  GraftCudaSystem *cuda = graft_cuda_system_new(NULL);
  GraftCudaSettings settings = {GRAFT_PATH_WIDE_ACCESS | GRAFT_PATH_FLASH_ATTENTION | path,
                                GRAFT_CUDA_CHUNK, path};
  g_autoptr(GError) error = NULL;
  GraftBackend *gpu = graft_cuda_system_check_gpu(cuda, 0, &error)
                        ? graft_cuda_backend_new(cuda, 0, settings, &error)
                        : NULL;
  Request request;

  g_assert_no_error(error);
  g_assert(gpu != NULL);
  while (fread(&request, sizeof request, 1, stdin) == 1) {
    GraftGraph *graph = graft_graph_new(g_str_equal(argv[1], "fp16") ? GRAFT_F16 : GRAFT_BF16);

    graph->int8_attention = path == GRAFT_PATH_INT8_ATTENTION;
    record(graph, request);
    answer(gpu, graph);
  }
  graft_backend_free(gpu);
  graft_cuda_system_free(cuda);
  return 0;
}
