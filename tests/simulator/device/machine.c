/* Reads the settings that build-aux/simulated-gpu leaves in the environment, and writes the
 * report. */
#include "device/machine.h"

#include <stdio.h>
#include <unistd.h>

#define KIB 1024

/* From the programming guide's table of compute capabilities. The last is a GPU yet to come. */
static const SimGpuModel models[] = {
  {"sm_61", 61, 28, 48 * KIB, 4096},     {"sm_75", 75, 68, 64 * KIB, 32764},
  {"sm_80", 80, 108, 163 * KIB, 32764},  {"sm_86", 86, 82, 99 * KIB, 32764},
  {"sm_89", 89, 128, 99 * KIB, 32764},   {"sm_90", 90, 132, 227 * KIB, 32764},
  {"sm_120", 120, 170, 99 * KIB, 32764}, {"sm_130", 130, 192, 99 * KIB, 32764},
};

SimSettings sim_settings;
SimCounters sim_counters;
GMutex sim_lock;

static GTree *kernel_counters;
static char *report_path, *failing_function;
static gint64 calls_until_failure;
static pid_t owner;

void
sim_fault(const char *kind, const char *format, ...)
{
  char message[1024];
  va_list arguments;

  va_start(arguments, format);
  g_vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  dprintf(STDERR_FILENO, "simulated-gpu: %s: %s\n", kind, message);
  _exit(SIM_FAULT_STATUS);
}

int
sim_refuse(int code, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *message = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  dprintf(STDERR_FILENO, "simulated-gpu refuses: %s\n", message);
  return code;
}

gboolean
sim_should_fail(const char *function)
{
  gsize length = strlen(function) - (g_str_has_suffix(function, "_v2") ? 3 : 0);

  return failing_function && strlen(failing_function) == length &&
         strncmp(function, failing_function, length) == 0 && --calls_until_failure == 0;
}

gboolean
sim_is_sabotaged(const char *name)
{
  return sim_settings.sabotage && g_str_has_prefix(name, sim_settings.sabotage);
}

void
sim_count_allocation(void)
{
  sim_counters.allocations++;
  sim_counters.late_allocations += sim_counters.graph_launches > 0;
}

SimKernelCounters *
sim_kernel_counters(const char *name)
{
  if (!g_tree_lookup(kernel_counters, name))
    g_tree_insert(kernel_counters, g_strdup(name), g_new0(SimKernelCounters, 1));
  return g_tree_lookup(kernel_counters, name);
}

static const char *
setting(const char *name, const char *otherwise)
{
  g_autofree char *variable = g_strconcat("GRAFT_SIMULATOR_", name, NULL);
  const char *value = g_getenv(variable);

  return value && *value ? value : otherwise;
}

static int
number(const char *text)
{
  return (int) g_ascii_strtoll(text, NULL, 10);
}

__attribute__((constructor)) static void
read_settings(void)
{
  const char *name = setting("CARD", "sm_86");

  sim_settings = (SimSettings){
    .gpus = MIN(number(setting("CARDS", "1")), SIM_MAX_GPUS),
    .driver = number(setting("DRIVER", "13000")),
    .cublas = number(setting("CUBLAS", "13")),
    .vram = (gsize) (g_ascii_strtod(setting("VRAM", "8"), NULL) * (1 << 30)),
    .tick = g_ascii_strtod(setting("TICK", "2"), NULL),
    .counting = setting("COUNT", NULL) != NULL,
    .sabotage = g_strdup(setting("SABOTAGE", NULL)),
    .slow = g_strdup(setting("SLOW", NULL)),
  };
  for (gsize i = 0; i < G_N_ELEMENTS(models); i++)
    if (g_str_equal(models[i].name, name))
      sim_settings.model = &models[i];
  if (!sim_settings.model)
    sim_fault("usage", "there is no GPU called %s", name);

  failing_function = g_strdup(setting("FAIL", NULL));
  char *colon = failing_function ? strchr(failing_function, ':') : NULL;
  calls_until_failure = colon ? number(colon + 1) : 1;
  if (colon)
    *colon = '\0';

  report_path = g_strdup(setting("REPORT", NULL));
  kernel_counters = g_tree_new((GCompareFunc) g_strcmp0);
  owner = getpid();
}

static void
append_count(GString *json, const char *name, guint64 count, const char *separator)
{
  g_string_append_printf(json, "\"%s\": %" G_GUINT64_FORMAT "%s", name, count, separator);
}

static gboolean
append_kernel(gpointer name, gpointer value, gpointer data)
{
  const SimKernelCounters *counters = value;
  GString *json = data;

  g_string_append_printf(json, "%s\n    \"%s\": {", json->str[json->len - 1] == '}' ? "," : "",
                         (char *) name);
  append_count(json, "launches", counters->launches, ", ");
  append_count(json, "global_bytes", counters->global_bytes, ", ");
  append_count(json, "mma", counters->mma, ", ");
  append_count(json, "bank_conflicts", counters->bank_conflicts, "}");
  return FALSE;
}

__attribute__((destructor)) static void
write_report(void)
{
  const struct {
    const char *name;
    guint64 count;
  } totals[] = {
    {"launches", sim_counters.launches},
    {"gemms", sim_counters.gemms},
    {"unaligned_gemms", sim_counters.unaligned_gemms},
    {"overlapped_gemms", sim_counters.overlapped_gemms},
    {"gemm_flops", sim_counters.gemm_flops},
    {"graph_launches", sim_counters.graph_launches},
    {"synchronisations", sim_counters.synchronisations},
    {"allocations", sim_counters.allocations},
    {"allocations_after_first_graph_launch", sim_counters.late_allocations},
    {"uploaded_bytes", sim_counters.uploaded_bytes},
    {"downloaded_bytes", sim_counters.downloaded_bytes},
    {"peak_bytes", sim_counters.peak_bytes},
    {"leaked_bytes", sim_counters.held_bytes + sim_counters.abandoned_bytes},
  };
  g_autoptr(GString) json = g_string_new("{\n  ");
  g_autoptr(GError) error = NULL;

  if (!report_path || getpid() != owner)
    return;
  for (gsize i = 0; i < G_N_ELEMENTS(totals); i++)
    append_count(json, totals[i].name, totals[i].count, ",\n  ");
  g_string_append(json, "\"kernels\": {");
  g_tree_foreach(kernel_counters, append_kernel, json);
  g_string_append(json, "\n  }\n}\n");
  if (!g_file_set_contents(report_path, json->str, (gssize) json->len, &error))
    sim_fault("usage", "%s", error->message);
}
