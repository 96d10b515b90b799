/* doctor --benchmark: a report of this computer's speed, to paste into a bug report. It names no
 * file and no user. */
#include "cli.h"

#include "build-config.h"
#include "tools/benchmark.h"

#include <stdio.h>
#include <sys/utsname.h>

typedef struct {
  json_t *rows;
  gboolean prints;
  int timed;
} Table;

static json_t *
timing_to_json(const GraftCost *timing)
{
  return json_pack("{s:o, s:o, s:o}", "seconds", graft_json_number(timing->seconds), "flops",
                   graft_json_number(timing->flops), "bytes", graft_json_number(timing->bytes));
}

/* Large matmuls are compute-bound, and the rest memory-bound. */
static void
print_timing(const GraftOpCheckCase *test, const GraftCost *timing)
{
  gboolean is_memory_bound =
    g_str_equal(test->kind, "layer-norm") || g_str_equal(test->kind, "group-norm");

  printf(" %10.3f ms %8.*f %-7s", 1e3 * timing->seconds, is_memory_bound ? 0 : 2,
         (is_memory_bound ? timing->bytes / 1e9 : timing->flops / 1e12) / timing->seconds,
         is_memory_bound ? "GB/s" : "TFLOP/s");
}

static void
add_row(gpointer data, const GraftOpCheckCase *test, const GraftCost *timings, const char *problem)
{
  Table *table = data;
  json_t *sizes = json_array();

  for (gsize i = 0; i < G_N_ELEMENTS(test->sizes); i++)
    json_array_append_new(sizes, json_integer(test->sizes[i]));
  json_array_append_new(
    table->rows,
    json_pack("{s:s, s:o, s:o?, s:o?, s:s?}", "name", test->name, "sizes", sizes, "forward",
              timings != NULL ? timing_to_json(&timings[0]) : NULL, "backward",
              timings != NULL ? timing_to_json(&timings[1]) : NULL, "problem", problem));
  table->timed += timings != NULL;
  if (!table->prints)
    return;

  printf("%-30s", test->name);
  for (int pass = 0; timings != NULL && pass < 2; pass++)
    print_timing(test, &timings[pass]);
  printf("%s%s\n", problem != NULL ? " " : "", problem != NULL ? problem : "");
  fflush(stdout);
}

static char *
describe_system(void)
{
  g_autofree char *distribution = g_get_os_info(G_OS_INFO_KEY_PRETTY_NAME);
  struct utsname kernel = {0};

  uname(&kernel);
  return g_strdup_printf("%s, Linux %s, %s", distribution != NULL ? distribution : "?",
                         kernel.release, kernel.machine);
}

static char *
cpu_name(void)
{
  g_autofree char *text = NULL;
  g_auto(GStrv) parts = g_regex_split_simple(
    "model name\\s*: (.*)", g_file_get_contents("/proc/cpuinfo", &text, NULL, NULL) ? text : "",
    G_REGEX_RAW, 0);

  return g_utf8_make_valid(g_strv_length(parts) > 1 ? parts[1] : "?", -1);
}

gboolean
report_benchmark(const Arguments *arguments, GError **error)
{
  g_autoptr(GraftDevice) device = graft_device_open(arguments->options, GRAFT_USE_RUNNING, error);

  if (device == NULL)
    return FALSE;

  g_autofree char *system = describe_system(), *cpu = cpu_name();
  g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(json_t) rows = json_array(), paths = json_array();
  Table table = {rows, .prints = !arguments->json};

  graft_device_add_warnings(device, warnings);
  if (table.prints) {
    printf("Graft %s\n%s\n%s\n%s\n", GRAFT_VERSION, system, cpu, device->identity);
    if (device->gpu >= 0)
      print_size("", _("Free VRAM"), device->backend->free_memory);
    print_size("", _("Free RAM"), device->host_budget);
    GRAFT_FOR_EACH (const char, warning, warnings)
      puts(warning);
    printf("\n%-30s %13s %30s\n", _("At 1024 px"), _("Forward"), _("Backward"));
  }
  graft_benchmark(device, add_row, &table);
  table.rows = paths;
  graft_benchmark_paths(device, add_row, &table);
  if (arguments->json)
    print_json(json_pack("{s:s, s:s, s:s, s:s, s:s, s:o, s:O, s:O}", "version", GRAFT_VERSION,
                         "system", system, "cpu", cpu, "device", device->identity, "precision",
                         graft_type_name(device->precision), "warnings", texts_to_json(warnings),
                         "benchmark", rows, "paths", paths));
  return table.timed > 0 ||
         graft_fail(error, _("Nothing could be timed. “graft-cli doctor” may show why."));
}
