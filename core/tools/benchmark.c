#include "tools/benchmark.h"

#include "models/benchmark-cases.h"

#define BUDGET (60 * G_TIME_SPAN_SECOND) /* of each table, after which no case is begun */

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

  for (const GraftOpCheckCase *test = graft_benchmark_cases; test->name != NULL; test++)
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
  for (gsize i = 0; graft_path_comparisons[i / 2].on.name != NULL; i++) {
    const GraftPathComparison *comparison = &graft_path_comparisons[i / 2];
    guint path = comparison->path, own = i % 2 == 0 ? path : 0;
    GraftOpCheckCase test =
      own == 0 && comparison->off.name != NULL ? comparison->off : comparison->on;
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
