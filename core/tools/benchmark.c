#include "tools/benchmark.h"

#define BUDGET (60 * G_TIME_SPAN_SECOND) /* after which no further case is begun */

/* FLUX.2 Klein 4B and SDXL at 1024 px, with rank 16. All but attention have a batch of 2, and so
 * half the tokens. The most telling come first, in case a slow computer runs out of time. */
static const GraftOpCheckCase cases[] = {
  {"linear/klein", "linear", {2304, 3072, 3072}},
  {"int8/klein", "int8", {2304, 3072, 3072}},
  {"lora/klein", "lora", {2304, 3072, 3072, 16}},
  {"attention/klein", "attention", {4608, 4608, 24, 128, 0, 1}},
  {"layer-norm/klein", "layer-norm", {2304, 3072}},
  {"linear/sdxl", "linear", {512, 1280, 1280}},
  {"linear/sdxl-mlp", "linear", {512, 1280, 10240}},
  {"int8/sdxl", "int8", {512, 1280, 1280}},
  {"lora/sdxl", "lora", {512, 1280, 1280, 16}},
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

void
graft_benchmark(const GraftDevice *device, GraftBenchmarkRow row, gpointer data)
{
  gint64 end = g_get_monotonic_time() + BUDGET;
  gboolean has_int8 = device->gpu >= 0 && graft_device_paths(device) & GRAFT_PATH_INT8;

  for (const GraftOpCheckCase *test = cases; test->name != NULL; test++) {
    g_autoptr(GError) error = NULL;
    GraftCost timings[2];

    if (g_str_equal(test->kind, "int8") && !has_int8)
      continue;
    if (g_get_monotonic_time() > end)
      row(data, test, NULL, _("not timed: the time limit was reached"));
    else if (graft_op_check_time(test, device->precision, device->backend, timings, &error))
      row(data, test, timings, NULL);
    else
      row(data, test, NULL, error->message);
  }
}
