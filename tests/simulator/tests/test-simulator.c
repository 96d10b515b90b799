/* Runs each scenario in a child on the simulated GPU: once sound, and once more with its fault
 * planted, if it has one. */
#include "tests/rig.h"

#include "device/machine.h"

#include <dlfcn.h>
#include <glib/gstdio.h>
#include <sys/wait.h>

typedef struct {
  const char *name;
  Scenario *scenario;
  const char *argument, *options;
  const char *fault;  /* how the planted twin's message starts */
  const char *report; /* a pattern for the sound one's report */
} Case;

static void
open_nothing(Rig *rig)
{
  g_autofree char *image = NULL;
  CUresult result = cuInit(0);
  const char *name;
  CUcontext context;

  g_assert_true(g_file_get_contents(g_getenv("KERNELS"), &image, NULL, NULL));
  if (result == CUDA_SUCCESS) {
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    result = cuModuleLoadData(&rig->module, image);
  }
  OK(cuGetErrorName(result, &name));
  g_assert_cmpstr(name + strlen("CUDA_ERROR_"), ==, rig->argument);
}

static void
find_cublas(Rig *rig)
{
  for (int version = 12; version <= 13; version++) {
    g_autofree char *name = g_strdup_printf("libcublas.so.%d", version);
    void *library = dlopen(name, RTLD_NOW);
    int major;

    g_assert_cmpint(library != NULL, ==, g_str_has_suffix(name, rig->argument));
    if (library) {
      OK(
        ((typeof(cublasGetProperty) *) dlsym(library, "cublasGetProperty"))(MAJOR_VERSION, &major));
      g_assert_cmpint(major, ==, version);
    }
  }
}

#define RACE "shared-memory race"
#define CAPTURE "illegal during capture"
#define CONFLICTS(count) "*\"strided\": {\"launches\": 1, *\"bank_conflicts\": " #count "}*"

static const Case cases[] = {
  {"/fault/read-before-barrier", scenario_kernel, "read_after_write", .fault = RACE},
  {"/fault/write-before-barrier", scenario_kernel, "write_after_read", .fault = RACE},
  {"/fault/race-between-lanes", scenario_kernel, "between_lanes", .fault = RACE},
  {"/fault/async-copy", scenario_kernel, "async_copy", .fault = "missing cp.async wait"},
  {"/fault/divergent-barrier", scenario_kernel, "divergent_barrier", .fault = "divergent barrier"},
  {"/fault/missing-lane", scenario_kernel, "missing_lane", .fault = "missing lanes"},
  {"/fault/misaligned", scenario_kernel, "copy_vectors", .fault = "misaligned: copy_vectors"},
  {"/fault/shared-overrun", scenario_kernel, "shared_overrun", .fault = "out of bounds"},
  {"/fault/overrun", scenario_overrun, .fault = "out of bounds: copy"},
  {"/fault/host-pointer", scenario_host_pointer, .fault = "host pointer"},
  {"/fault/freed", scenario_freed, .fault = "freed memory"},
  {"/fault/host-dereference", scenario_dereference, .fault = "host dereference"},
  {"/fault/unknown-modifier", scenario_instruction, "modifier", .fault = "unknown instruction"},
  {"/fault/beyond-target", scenario_instruction, "target", .fault = "unknown instruction"},
  {"/fault/stream-wait", scenario_stream_wait, .fault = "stream hazard"},
  {"/fault/early-reuse", scenario_stream_reuse, "waiting", .fault = "stream hazard"},
  {"/fault/neighbouring-buffers", scenario_stream_reuse, "beside", .fault = "stream hazard"},
  {"/fault/staging-reuse", scenario_staging, .fault = "early reuse"},
  {"/fault/capture-allocation", scenario_capture, "allocation", .fault = CAPTURE},
  {"/fault/capture-wait", scenario_capture, "wait", .fault = CAPTURE},
  {"/fault/capture-workspace", scenario_capture, "workspace", .fault = CAPTURE},
  {"/fault/capture-outside-event", scenario_branches, "outside", .fault = CAPTURE},
  {"/fault/capture-ended-by-branch", scenario_branches, "end", .fault = CAPTURE},
  {"/fault/branch-starts-early", scenario_branches, "fork", .fault = "stream hazard"},
  {"/fault/branch-joins-late", scenario_branches, "join", .fault = "stream hazard"},
  {"/fault/branch-never-joins", .scenario = scenario_unjoined},
  {"/fault/product-on-operand", scenario_overlap, "operand", .fault = "overlap"},
  {"/fault/product-on-itself", scenario_overlap, "batches", .fault = "overlap"},
  {"/fault/stale-handle", scenario_contexts, .fault = "invalid handle"},

  {"/card/sm_75", scenario_limits, "64", .options = "--vram 0.015625 --card sm_75"},
  {"/card/sm_80", scenario_limits, "163", .options = "--vram 0.015625 --card sm_80"},
  {"/card/sm_86", scenario_limits, "99", .options = "--vram 0.015625"},
  {"/card/sm_90", scenario_limits, "227", .options = "--vram 0.015625 --card sm_90"},
  {"/card/sm_130", scenario_limits, "99", .options = "--vram 0.015625 --card sm_130"},
  {"/card/too-old", open_nothing, "NO_BINARY_FOR_GPU", .options = "--card sm_61"},
  {"/card/none", open_nothing, "NO_DEVICE", .options = "--cards 0"},
  {"/card/old-driver", open_nothing, "UNSUPPORTED_PTX_VERSION", .options = "--driver 11080"},
  {"/card/cublas-13", find_cublas, .argument = "13"},
  {"/card/cublas-12", find_cublas, "12", .options = "--cublas 12"},
  {"/card/no-cublas", find_cublas, "none", .options = "--cublas none"},

  {"/option/fail", scenario_failure, .options = "--fail cuMemAlloc:3"},
  {"/option/sabotage", results_sabotage, "spoilt", .options = "--sabotage cop"},
  {"/option/sabotage-another", results_sabotage, .options = "--sabotage mix"},
  {"/option/sabotage-graph", scenario_step, "poison", .options = "--sabotage graph"},
  {"/option/slow", results_clock, "400", .options = "--slow cop"},
  {"/option/slow-another", results_clock, "4", .options = "--slow mix"},
  {"/option/count", scenario_step, "constant", "--count --vram 80",
   .report = "*\"launches\": 3,*\"peak_bytes\": 73402417152,*"},

  {"/report/step", scenario_step, "input",
   .report = "{\n  \"launches\": 3,*\"gemms\": 3,*\"gemm_flops\": 768,*\"graph_launches\": 3,*"
             "\"synchronisations\": 6,*\"allocations\": 9,*first_graph_launch\": 1,*"
             "\"uploaded_bytes\": 384,*\"downloaded_bytes\": 12,*\"peak_bytes\": 3145728,*"
             "\"leaked_bytes\": 3145728,*\"bounded\": {\"launches\": 0,*"
             "\"copy\": {\"launches\": 3, \"global_bytes\": 768,*"},
  {"/report/branches", scenario_branches, .report = "*\"overlapped_gemms\": 2,*"},
  {"/report/broadcast", scenario_banks, "0", .report = CONFLICTS(0)},
  {"/report/no-conflicts", scenario_banks, "3", .report = CONFLICTS(0)},
  {"/report/two-way-conflicts", scenario_banks, "2", .report = CONFLICTS(5)},
  {"/report/eight-way-conflicts", scenario_banks, "8", .report = CONFLICTS(35)},

  {"/result/late-and-poisoned", .scenario = scenario_late},
  {"/result/mixture", .scenario = results_mixture},
  {"/result/mixture-sm_75", results_mixture, .options = "--card sm_75"},
  {"/result/exchange", .scenario = results_exchange},
  {"/result/narrow", .scenario = results_narrow},
  {"/result/narrow-sm_75", results_narrow, .options = "--card sm_75"},
  {"/result/async-copy", .scenario = results_async_copy},
  {"/result/gemm", .scenario = results_gemm},
  {"/result/gemm-rules", results_gemm_rules, .options = "--card sm_75"},

  {"/cute/m16n8k8", results_mma, "mma_k8_f16", .options = "--card sm_75"},
  {"/cute/m16n8k16-f16", results_mma, .argument = "mma_k16_f16"},
  {"/cute/m16n8k16-bf16", results_mma, .argument = "mma_k16_bf16"},
  {"/cute/m16n8k8-halves", results_mma, "mma_k8_halves", .options = "--card sm_75"},
  {"/cute/m16n8k16-halves", results_mma, .argument = "mma_k16_halves"},
  {"/cute/m8n8k16-s8", results_mma_bytes, "mma_k16_s8", .options = "--card sm_75"},
  {"/cute/m16n8k32-s8", results_mma_bytes, .argument = "mma_k32_s8"},
  {"/cute/ldmatrix", results_load, .argument = "load_plain"},
  {"/cute/ldmatrix-transposed", results_load, .argument = "load_transposed"},
};

static int
play(const Case *test, gboolean planted)
{
  Rig rig = {test->argument ? test->argument : "", .planted = planted};

  if (test->scenario != open_nothing)
    rig_open(&rig);
  test->scenario(&rig);
  if (test->scenario != open_nothing) {
    OK(cuStreamSynchronize(rig.stream));
    OK(cuStreamSynchronize(rig.other));
  }
  return 0;
}

static void
spawn(const Case *test, gboolean planted, const char *report)
{
  g_autofree char *self = g_file_read_link("/proc/self/exe", NULL), *errors = NULL;
  g_auto(GStrv) options = g_strsplit(test->options ? test->options : "", " ", -1);
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
  int status;

  g_strv_builder_add_many(builder, g_getenv("SIMULATED_GPU"), "--report", report, NULL);
  g_strv_builder_addv(builder, (const char **) options);
  g_strv_builder_add_many(builder, self, planted ? "planted" : "sound", test->name, NULL);

  g_auto(GStrv) command = g_strv_builder_end(builder);
  g_assert_true(g_spawn_sync(NULL, command, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL,
                             &errors, &status, NULL));
  if (*errors)
    g_test_message("%s", g_strchomp(errors));
  g_assert_true(WIFEXITED(status));
  g_assert_cmpint(WEXITSTATUS(status), ==, planted ? SIM_FAULT_STATUS : 0);
  if (planted) {
    g_autofree char *complaint = g_strconcat("simulated-gpu: ", test->fault, NULL);

    g_assert_nonnull(strstr(errors, complaint));
  }
}

static void
run_case(gconstpointer data)
{
  const Case *test = data;
  g_autofree char *path = NULL, *report = NULL;

  if (g_str_has_prefix(test->name, "/cute") && !g_getenv("CUTE_LAYOUTS")) {
    g_test_skip("Set the option cutlass to the folder of CUTLASS's headers");
    return;
  }
  g_close(g_file_open_tmp(NULL, &path, NULL), NULL);
  spawn(test, FALSE, path);
  g_assert_true(g_file_get_contents(path, &report, NULL, NULL));
  if (test->fault)
    spawn(test, TRUE, path);
  g_unlink(path);
  if (test->report && !g_pattern_match_simple(test->report, report))
    g_test_fail_printf("The report is %s", report);
}

int
main(int argc, char **argv)
{
  for (gsize i = 0; argc == 3 && argv[1][0] != '-' && i < G_N_ELEMENTS(cases); i++)
    if (g_str_equal(argv[2], cases[i].name))
      return play(&cases[i], g_str_equal(argv[1], "planted"));

  g_test_init(&argc, &argv, NULL);
  g_test_set_nonfatal_assertions();
  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++)
    g_test_add_data_func(cases[i].name, &cases[i], run_case);
  return g_test_run();
}
