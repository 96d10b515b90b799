#include "tools/benchmark.h"

#define BUDGET (60 * G_TIME_SPAN_SECOND) /* of each table, after which no case is begun */

/* FLUX.2 Klein 4B and SDXL at 1024 px, with rank 16. All but attention have a batch of 2, and so
 * half the tokens. The most telling come first, in case a slow computer runs out of time. */
static const GraftOpCheckCase cases[] = {
  {"linear/klein", "linear", {2304, 3072, 3072}},
  {"int8/klein", "int8", {2304, 3072, 3072}},
  {"lora/klein", "lora-linear", {2304, 3072, 3072, 16, 1}},
  {"attention/klein", "attention", {4608, 4608, 24, 128, 0, 1}},
  {"layer-norm/klein", "layer-norm", {2304, 3072}},
  {"linear/sdxl", "linear", {512, 1280, 1280}},
  {"linear/sdxl-mlp", "linear", {512, 1280, 10240}},
  {"int8/sdxl", "int8", {512, 1280, 1280}},
  {"lora/sdxl", "lora-linear", {512, 1280, 1280, 16, 1}},
  {"attention/sdxl-4096", "attention", {4096, 4096, 10, 64, 0, 1}},
  {"attention/sdxl-1024", "attention", {1024, 1024, 20, 64, 0, 1}},
  {"attention/sdxl-text", "attention", {1024, 77, 20, 64, 0, 1}},
  {"conv/sdxl-wide", "conv", {64, 128, 320, 320, 1, 1}},
  {"conv/sdxl-deep", "conv", {16, 32, 1280, 1280, 1, 1}},
  {"group-norm/sdxl", "group-norm", {8192, 320, 32, GRAFT_SILU}},
  {"layer-norm/sdxl", "layer-norm", {512, 1280}},
  /* In these two the matmul is small beside quantising one of its operands. */
  {"int8/klein-activations", "int8", {2304, 3072, 32}},
  {"int8/klein-weight", "int8", {16, 3072, 3072}},
  {"attention/klein-masked", "attention", {4608, 4608, 24, 128, GRAFT_CHECK_MASK, 1}},
  {0},
};

/* A path that serves another operation than its fallback does has a second case. */
static const struct {
  GraftCudaPath path;
  GraftOpCheckCase on, off;
} comparisons[] = {
  {GRAFT_PATH_WIDE_ACCESS, {"klein", "layer-norm", {2304, 3072}}, {0}},
  {GRAFT_PATH_CUBLASLT, {"sdxl", "linear", {512, 1280, 1280}}, {0}},
  {GRAFT_PATH_FLASH_ATTENTION, {"sdxl", "attention", {1024, 1024, 20, 64, 0, 1}}, {0}},
  {GRAFT_PATH_ATOMIC_ATTENTION, {"klein", "attention", {4608, 4608, 24, 128, 0, 1}}, {0}},
  {GRAFT_PATH_ATOMIC_ATTENTION, {"sdxl", "attention", {1024, 1024, 20, 64, 0, 1}}, {0}},
  {GRAFT_PATH_CUDNN_ATTENTION, {"klein", "attention", {4608, 4608, 24, 128, 0, 1}}, {0}},
  {GRAFT_PATH_INT8_ATTENTION,
   {"klein", "int8-attention", {4608, 4608, 24, 128, 0, 1}},
   {"klein", "attention", {4608, 4608, 24, 128, 0, 1}}},
  {GRAFT_PATH_IMPLICIT_CONV, {"sdxl", "conv", {64, 128, 320, 320, 1, 1}}, {0}},
  {GRAFT_PATH_SHORT_CONV, {"sdxl", "conv", {32, 32, 1280, 1280, 1, 1}}, {0}},
  {GRAFT_PATH_FUSED_LORA, {"klein", "lora-linear", {2304, 3072, 3072, 16, 1}}, {0}},
  {GRAFT_PATH_FUSED_LORA, {"sdxl", "lora-linear", {512, 1280, 1280, 16, 3}}, {0}},
  {GRAFT_PATH_FUSED_MATMUL, {"klein", "lora-linear", {2304, 3072, 3072, 16, 1}}, {0}},
  {GRAFT_PATH_FUSED_MATMUL, {"sdxl", "lora-linear", {512, 1280, 1280, 16, 3}}, {0}},
  {GRAFT_PATH_INT8,
   {"klein", "lora-linear", {2304, 3072, 3072, 16, 1, TRUE}},
   {"klein", "lora-linear", {2304, 3072, 3072, 16, 1}}},
  {GRAFT_PATH_INT8_SQUARE, {"sdxl", "int8", {512, 1280, 1280}}, {0}},
};

static void
time_case(const GraftDevice *device, const GraftOpCheckCase *test, gint64 end,
          GraftBenchmarkRow row, gpointer data)
{
  g_autoptr(GError) error = NULL;
  GraftCost timings[2];

  if (g_get_monotonic_time() > end)
    row(data, test, NULL, _("not timed: the time limit was reached"));
  else if (graft_op_check_time(test, device->precision, device->backend, timings, &error))
    row(data, test, timings, NULL);
  else
    row(data, test, NULL, error->message);
}

void
graft_benchmark(const GraftDevice *device, GraftBenchmarkRow row, gpointer data)
{
  gint64 end = g_get_monotonic_time() + BUDGET;

  for (const GraftOpCheckCase *test = cases; test->name != NULL; test++)
    if (!g_str_equal(test->kind, "int8") || graft_device_paths(device) & GRAFT_PATH_INT8)
      time_case(device, test, end, row, data);
}

/* As in the self-test, a path's fallback is the paths that come before it. */
void
graft_benchmark_paths(const GraftDevice *device, GraftBenchmarkRow row, gpointer data)
{
  gint64 end = g_get_monotonic_time() + BUDGET;
  guint paths = graft_device_paths(device);

  if (device->gpu < 0 || device->precision == GRAFT_F32)
    return;
  for (gsize i = 0; i < 2 * G_N_ELEMENTS(comparisons); i++) {
    guint path = comparisons[i / 2].path, own = i % 2 == 0 ? path : 0;
    GraftOpCheckCase test = own == 0 && comparisons[i / 2].off.name != NULL ? comparisons[i / 2].off
                                                                            : comparisons[i / 2].on;
    g_autofree char *name =
      g_strdup_printf("%s/%s/%s", graft_cuda_path_name(path), test.name, own != 0 ? "on" : "off");

    if (!(paths & path))
      continue;
    test.name = name;
    graft_cuda_backend_configure(
      device->backend, (GraftCudaSettings){paths & ((path - 1) | own | GRAFT_PATH_GRAPH_REPLAY),
                                           GRAFT_CUDA_CHUNK, own});
    time_case(device, &test, end, row, data);
  }
  graft_cuda_backend_configure(device->backend, (GraftCudaSettings){paths, GRAFT_CUDA_CHUNK, 0});
}
