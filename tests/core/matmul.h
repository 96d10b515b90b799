/* One matmul in 8 bits, straight on a back end. */
#pragma once

#include "graph/backend.h"
#include "graph/int8-rows.h"
#include "graph/int8.h"

typedef struct {
  gint64 rows, in, out;
  gboolean backward;  /* [rows, out] · weight, rather than [rows, in] · weightᵀ */
  GraftDataType type; /* that the weight is stored in */
  const void *weight; /* [out, in] */
} Matmul;

/* In GRAFT_INT8_ROWS, as a run stores a weight before its first step. */
static inline guint8 *
store_rows(const float *weight, gint64 out, gint64 in)
{
  g_autofree float *penalties = graft_int8_penalties(weight, out, in);
  g_autofree float *row = g_new(float, graft_int8_depth(in));
  guint8 *stored = g_malloc(out * graft_int8_pitch(in));

  for (gint64 i = 0; i < out; i++)
    graft_int8_encode_row(memcpy(row, weight + i * in, in * sizeof(float)), in, penalties,
                          stored + i * graft_int8_pitch(in));
  return stored;
}

static inline float *
run_matmul(GraftBackend *backend, Matmul matmul, const float *x)
{
  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  gint64 n = matmul.backward ? matmul.in : matmul.out;
  gint64 k = matmul.backward ? matmul.out : matmul.in;
  GraftTensor *weight =
    graft_graph_frozen(graph, matmul.type, GRAFT_SHAPE(matmul.out, matmul.in), matmul.weight);
  GraftNode node = {
    .op = GRAFT_OP_MATMUL,
    .params.matmul = {matmul.rows, n, k, .transpose_b = !matmul.backward, .scale = 1},
    .in = {NULL, graft_graph_input(graph, "x", GRAFT_F32, GRAFT_SHAPE(1, matmul.rows, k)), weight},
    .out = {graft_graph_result(graph, GRAFT_F32, GRAFT_SHAPE(1, matmul.rows, n))},
    .block = 1,
  };

  graph->int8 = TRUE;
  weight->scale = graft_type_is_fp8(matmul.type) ? 0.3F : 1;
  g_assert_true(graft_is_int8(&node));

  GraftCall call = {.node = &node};
  GraftDeviceAddress *places[] = {&call.in[MATMUL_A], &call.in[MATMUL_B], &call.result,
                                  &call.scratch};
  gsize sizes[] = {graft_bytes(node.in[MATMUL_A]), graft_bytes(weight), graft_bytes(node.result),
                   backend->scratch_size(backend, &node)};
  float *y = g_malloc(sizes[2]);

  for (gsize i = 0; i < G_N_ELEMENTS(places); i++)
    g_assert_true(backend->allocate(backend, sizes[i], places[i], NULL));
  backend->upload(backend, call.in[MATMUL_A], x, sizes[0]);
  backend->upload(backend, call.in[MATMUL_B], matmul.weight, sizes[1]);
  backend->compute(backend, &call);
  backend->download(backend, y, call.result, sizes[2]);
  g_assert_true(backend->wait(backend, NULL));
  for (gsize i = 0; i < G_N_ELEMENTS(places); i++)
    backend->release(backend, *places[i], sizes[i]);
  return y;
}
